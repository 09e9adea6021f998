"""Two stores on shared folders, against a model of what each may and must hold."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from seatrial.kv import Store, upkeep
from support.blocks import chain, flip, get, put, stored_bytes

SIZE, TIGHT, ROOMY = 3000, 100_000, 10_000_000
stores = st.integers(0, 1)
chains = st.builds(chain, st.sampled_from("abcde"), st.integers(1, 12))


class SharedStores(RuleBasedStateMachine):
    """`ever` bounds a hit from above. `promised` bounds it from below, where nothing is evicted."""

    @initialize(
        ram=st.booleans(), folders=st.integers(1, 2), budget=st.sampled_from([TIGHT, ROOMY])
    )
    def start(self, ram, folders, budget):
        self.root = Path(tempfile.mkdtemp(dir="/dev/shm"))
        self.folders, self.budget = [self.root / f"kv{n}" for n in range(folders)], budget
        self.tiers = ["ram=30kB"] * ram + [f"{it}={budget}" for it in self.folders]
        self.stores = [Store(self.tiers, SIZE) for _ in range(2)]
        self.ever, self.promised, self.damaged = set(), set(), False

    def teardown(self):
        if hasattr(self, "root"):
            for store in self.stores:
                store.close()
            shutil.rmtree(self.root)

    @rule(which=stores, keys=chains, start=st.integers(0, 3))
    def put(self, which, keys, start):
        start = min(start, len(keys) - 1)
        admitted = put(self.stores[which], keys[start:], parent=keys[start - 1] if start else None)
        self.ever.update(keys[start:])
        if self.budget == ROOMY and not self.damaged:
            assert admitted == len(keys) - start
            self.promised.update(keys[start:])

    @rule(which=stores, keys=chains)
    def get(self, which, keys):
        count = get(self.stores[which], keys, in_place=len(keys) % 2)
        assert self.ever.issuperset(keys[:count])
        assert count == len(keys) or keys[count] not in self.promised
        if len(self.tiers) == 1 and not self.damaged:
            assert self.stores[which].lookup(keys) == count

    @rule(which=stores, keys=chains)
    def prefetch(self, which, keys):
        self.stores[which].prefetch(keys)

    @rule(which=stores)
    def drop_ram(self, which):
        self.stores[which].drop_ram()

    @rule(which=stores)
    def restart(self, which):
        self.stores[which].close()
        self.stores[which] = Store(self.tiers, SIZE)

    @precondition(lambda self: self.ever)
    @rule(how=st.sampled_from(["flip", "truncate", "unlink"]), pick=st.integers(0, 2**20))
    def damage(self, how, pick):
        """Only the first folder, so with two, every promise must still be kept."""
        paths = [it for it in sorted(self.folders[0].iterdir()) if it.suffix != ".json"]
        if not paths or not (size := (path := paths[pick % len(paths)]).stat().st_size):
            return
        if how == "flip":
            flip(path, pick % size)
        elif how == "truncate":
            os.truncate(path, pick % size)
        else:
            path.unlink()
        self.damaged = True
        if len(self.folders) == 1:
            self.promised.clear()

    @precondition(lambda self: self.ever)
    @rule()
    def clear(self):
        for place in upkeep.places(map(str, self.folders)):
            place.clear()
        self.promised.clear()

    @invariant()
    def the_budget_holds(self):
        for folder in self.folders:
            with suppress(FileNotFoundError):  # A promotion is evicting.
                assert stored_bytes(folder) <= self.budget
