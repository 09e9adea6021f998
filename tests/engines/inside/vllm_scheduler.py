"""vLLM's own config, scheduler, cache layouts and connector factory, with the model emulated.

Its KV is a hash of all that came before, and every step checks every token of every context.
"""

import copy
import inspect
import json
import pickle
import random
import time
from collections import Counter, deque
from contextlib import suppress
from importlib.util import find_spec

import pytest
import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

# No kernel runs here, so any release's source will do, whatever it was built for.
vllm.platforms.current_platform = CpuPlatform()
CpuPlatform.check_and_update_config = classmethod(lambda *_: None)

from vllm import SamplingParams  # noqa: E402
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory  # noqa: E402
from vllm.distributed.kv_transfer.kv_connector.utils import KVOutputAggregator  # noqa: E402
from vllm.distributed.kv_transfer.kv_connector.v1 import base  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.lora.request import LoRARequest  # noqa: E402
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange  # noqa: E402
from vllm.utils.hashing import sha256  # noqa: E402
from vllm.v1 import kv_cache_interface as kinds  # noqa: E402
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager  # noqa: E402
from vllm.v1.kv_cache_layout import KVCacheLayout  # noqa: E402
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput  # noqa: E402
from vllm.v1.request import Request, RequestStatus  # noqa: E402
from vllm.v1.structured_output import StructuredOutputManager  # noqa: E402
from vllm.v1.worker.utils import allocate_kv_cache  # noqa: E402

from seatrial.errors import BadInput  # noqa: E402
from seatrial.kv.adapters import device, identity  # noqa: E402
from seatrial.kv.adapters.vllm import SeatrialConnector, model, worker  # noqa: E402

BLOCK, BLOCKS, LAYERS = 32, 40, ["layers.0.attn", "layers.1.attn"]
SHAPE = {"block_size": BLOCK, "num_kv_heads": 2, "head_size": 32, "dtype": torch.float32}
MODEL = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_size": 128}
MODEL |= {"num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 1000}
MODEL |= {"dtype": "float32"}
TRANSFER = {"kv_connector": "SeatrialConnector", "kv_role": "kv_both"}
TRANSFER |= {"kv_connector_module_path": "seatrial.kv.adapters.vllm"}
TRANSFER |= {"kv_load_failure_policy": "recompute"}
kv_cache_utils.init_none_hash(sha256)
torch.set_num_threads(1)


def plan_caches(config, windows):
    """The scheduler's and a worker's. Releases after 0.32 describe layers in another way."""
    memory = [BLOCKS * len(LAYERS) * BLOCK * 512]
    if find_spec("vllm.v1.core.kv_cache_planning"):
        from vllm.v1.core.kv_cache_planning import get_global_kv_cache_groups, plan_kv_cache

        spec, managers = kinds.AttentionSpec(**SHAPE), single_type_kv_cache_manager
        layers = {
            name: managers.SlidingWindowManager.layer_config(spec, sliding_window=window)
            if window
            else managers.FullAttentionManager.layer_config(spec)
            for name, window in zip(LAYERS, windows, strict=True)
        }
        ours, (theirs,) = plan_kv_cache(
            config, [layers], memory, get_global_kv_cache_groups(config, [layers])
        )
        return ours, theirs
    single_type_kv_cache_manager.register_all_kvcache_specs(config)
    layers = {
        name: kinds.SlidingWindowSpec(**SHAPE, sliding_window=window)
        if window
        else kinds.FullAttentionSpec(**SHAPE)
        for name, window in zip(LAYERS, windows, strict=True)
    }
    caches = kv_cache_utils.get_kv_cache_configs(config, [layers], memory)
    return kv_cache_utils.generate_scheduler_kv_cache_config(caches), caches[0]


class Engine:
    def __init__(
        self,
        folder,
        tiers="{}/kv=1GB",
        *,
        ranks=1,
        overlap=False,
        layout="LBHNC",
        split=1,
        windows=(0, 0),
        transfer=None,
        **options,
    ):
        extra = {"kv_connector_extra_config": {"tiers": tiers.format(folder)}}
        options = {
            "dtype": "float32",
            "max_model_len": 512,
            "max_num_batched_tokens": 160,
            "max_num_seqs": 8,
        } | options
        config = EngineArgs(
            str(folder / "model"),
            skip_tokenizer_init=True,
            enforce_eager=True,
            block_size=BLOCK,
            tensor_parallel_size=ranks,
            kv_transfer_config=vllm.config.KVTransferConfig(**TRANSFER | extra | (transfer or {})),
            **options,
        ).create_engine_config()
        config.scheduler_config.async_scheduling = overlap
        config.cache_config.kv_cache_layout = layout
        caches, theirs = plan_caches(config, windows)
        config.cache_config.num_gpu_blocks = caches.num_blocks
        self.workers, self.memory = [], []
        for rank in range(ranks):
            own = copy.deepcopy(config)
            own.parallel_config.rank = rank
            self.workers.append(
                KVConnectorFactory.create_connector(own, base.KVConnectorRole.WORKER, theirs)
            )
            self.memory.append(
                allocate_kv_cache(
                    theirs, torch.device("cpu"), KVCacheLayout[layout], [BLOCK // split]
                )
            )
            self.workers[-1].register_kv_caches(self.memory[-1])
        self.scheduler = config.scheduler_config.get_scheduler_cls()(
            config, caches, StructuredOutputManager(config), BLOCK
        )
        shards = {(0, rank): it.get_handshake_metadata() for rank, it in enumerate(self.workers)}
        self.scheduler.connector.set_xfer_handshake_metadata_pp_aware(shards)
        self.aggregator, self.kernel_block = KVOutputAggregator(ranks), BLOCK // split
        self.depth, self.in_flight, self.seen = 1 + overlap, deque(), Counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connector in *self.workers, self.scheduler.connector:
            connector.shutdown()

    def add(self, tokens, answer=1, **more):
        self.seen["requests"] += 1
        sampling = SamplingParams(max_tokens=answer, ignore_eos=True)
        hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
        request = Request(
            str(self.seen["requests"]), list(tokens), sampling, None, block_hasher=hasher, **more
        )
        self.scheduler.add_request(request)
        return request

    def step(self):
        plan = self.scheduler.schedule()
        self.seen["preempted"] += len(plan.preempted_req_ids or ())
        sampled = [self.forward(name, count) for name, count in plan.num_scheduled_tokens.items()]
        batch = {"req_ids": list(plan.num_scheduled_tokens)}
        if "req_id_to_index" in inspect.signature(ModelRunnerOutput).parameters:
            batch["req_id_to_index"] = {name: n for n, name in enumerate(batch["req_ids"])}
        outputs = [
            ModelRunnerOutput(
                **batch,
                sampled_token_ids=sampled,
                kv_connector_output=self.transfer(each, plan),
            )
            for each in self.workers
        ]
        self.in_flight.append((plan, self.aggregator.aggregate(outputs)))
        if len(self.in_flight) == self.depth:
            self.collect()
        time.sleep(0.001)

    def collect(self):
        for outputs in self.scheduler.update_from_output(*self.in_flight.popleft()).values():
            for output in outputs.outputs:
                if output.prefill_stats:
                    self.seen["cached"] += output.prefill_stats.num_external_cached_tokens

    def transfer(self, rank, plan):
        rank.bind_connector_metadata(pickle.loads(pickle.dumps(plan.kv_connector_metadata)))
        rank.start_load_kv(None)
        rank.wait_for_save()
        output = KVConnectorOutput(
            finished_recving=rank.get_transfer_results(plan.finished_req_ids).finished_recving,
            invalid_block_ids=rank.get_block_ids_with_load_errors(),
            kv_connector_worker_meta=rank.build_connector_worker_meta(),
        )
        self.seen["failed loads"] += bool(output.invalid_block_ids)
        return output

    def forward(self, name, count):
        request = self.scheduler.requests[name]
        end, values = request.num_computed_tokens, [hash(request.cache_salt) % 2**23]
        for token in [*request.prompt_token_ids, *[7] * end][:end]:  # Every answer is sevens.
            values.append(hash((values[-1], token)) % 2**23)
        table = torch.tensor(self.scheduler.kv_cache_manager.get_block_ids(name)[0])
        slots = (table[:, None] * BLOCK + torch.arange(BLOCK)).flatten()[:end]
        blocks, offsets = slots // self.kernel_block, slots % self.kernel_block
        for n, cache in enumerate(cache for rank in self.memory for cache in rank.values()):
            kv = torch.tensor(values[1:])[:, None, None] + torch.arange(128.0).view(2, 64) + 128 * n
            cache[blocks[-count:], :, offsets[-count:]] = kv[-count:]
            assert torch.equal(cache[blocks, :, offsets], kv), f"request {name} has wrong KV"
        return [7] if end >= request.num_tokens else []

    def drain(self):
        deadline = time.monotonic() + 60
        while self.scheduler.has_requests() or self.in_flight:
            assert time.monotonic() < deadline
            self.step() if self.scheduler.has_requests() else self.collect()

    def ask(self, tokens=range(100), **more):
        """How many tokens were restored. Leaves the device's cache empty, and RAM as it is."""
        before = self.seen["cached"]
        self.add(tokens, **more)
        self.drain()
        assert self.scheduler.kv_cache_manager.block_pool.reset_prefix_cache(), "blocks leaked"
        return self.seen["cached"] - before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_process_start", time.time)  # Each Engine is a new start.
    monkeypatch.setattr(device, "WINDOW_BYTES", 2 * len(LAYERS) * BLOCK * 512)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(MODEL))
    (tmp_path / "model/model.safetensors").write_bytes(b"one")
    return tmp_path


def damage(folder, rng):
    for path in folder.glob("kv/**/*.seg"):
        with (
            suppress(FileNotFoundError),
            path.open("r+b") as file,
        ):  # It may just have been evicted.
            file.seek(rng.randrange(max(1, path.stat().st_size - 4)))
            file.write(b"rust")


def test_every_method_of_ours_overrides_one_of_vllms():
    for name, ours in vars(SeatrialConnector).items():
        if not name.startswith("_"):
            theirs = inspect.getattr_static(base.KVConnectorBase_V1, name)
            assert type(ours) is type(theirs), name
            if not isinstance(ours, property):
                both = (getattr(it, name) for it in (SeatrialConnector, base.KVConnectorBase_V1))
                assert len({tuple(inspect.signature(it).parameters) for it in both}) == 1, name


@pytest.mark.parametrize(
    ("seed", "setup"),
    list(
        enumerate(
            [
                {},
                {"ranks": 2, "overlap": True, "layout": "BLNHC"},
                {"ranks": 2, "tiers": "ram=1MB,{}/kv=8MB", "layout": "LBNHC", "split": 2},
                {"overlap": True, "tiers": "ram=1MB,{}/kv=8MB", "layout": "LHBNC"},
            ]
        )
    ),
)
def test_slow_copies_preemption_aborts_and_damage_never_give_wrong_kv(
    folder, monkeypatch, seed, setup
):
    rng, fast = random.Random(seed), device._Lane.after

    def slow(lane, ready):
        time.sleep(random.random() * 0.02)
        return fast(lane, ready)

    monkeypatch.setattr(device._Lane, "after", slow)
    texts = [rng.choices(range(1000), k=300) for _ in range(12)]
    if seed == 3:  # As where layers differ.
        monkeypatch.setattr(worker, "_stacked", list)
    with Engine(folder, **setup) as engine:
        assert len(engine.workers[0]._worker._pages) == (2 if seed == 3 else 1)
        for _ in range(1500):
            live = [it for it in engine.scheduler.requests.values() if not it.is_finished()]
            if len(live) < 8 and rng.random() < 0.3:
                tokens = rng.choice(texts)[: rng.randrange(20, 300)]
                engine.add(tokens, rng.randrange(1, 80), cache_salt=rng.choice([None, "a"]))
            if live and rng.random() < 0.1:
                victim = rng.choice(live)
                engine.seen["aborted loads"] += (
                    victim.status == RequestStatus.WAITING_FOR_REMOTE_KVS
                )
                engine.scheduler.finish_requests(victim.request_id, RequestStatus.FINISHED_ABORTED)
            if rng.random() < 0.05:
                damage(folder, rng)
            engine.step()
        engine.drain()
        assert engine.scheduler.reset_prefix_cache(), "blocks leaked"
    print(engine.seen)
    assert all(engine.seen[it] for it in ("cached", "preempted", "aborted loads", "failed loads"))


def test_ram_alone_serves_until_a_reset(folder):
    with Engine(folder, "ram=1MB", ranks=2) as engine:
        assert [engine.ask(), engine.ask()] == [0, 96]
        assert engine.scheduler.reset_prefix_cache()
        assert (engine.ask(), engine.seen["failed loads"]) == (0, 0)


def test_an_answer_is_saved_for_the_next_turn(folder):
    with Engine(folder) as engine:
        engine.ask(answer=70)
        assert engine.ask([*range(100), *[7] * 70, 1, 2, 3]) == 160


@pytest.mark.parametrize(("ahead", "restored"), [(1, [96, 32, 64]), (6, [64, 32, 32])])
def test_a_drafters_blocks_need_the_tokens_after_them_too(folder, monkeypatch, ahead, restored):
    monkeypatch.setattr(vllm.config.VllmConfig, "num_prefill_lookahead_tokens", ahead)
    with Engine(folder) as engine:
        engine.ask(answer=1)
        others = [range(120), [*range(64), *[9] * 20], [*range(65), *[9] * 20]]
        assert [engine.ask(tokens) for tokens in others] == restored


def test_only_layers_that_are_alike_and_evenly_spaced_are_stacked():
    layers = torch.arange(4 * 5 * 6).view(4, 5, 6)
    (stack,) = worker._stacked(list(layers[::2]))
    assert torch.equal(stack, layers[::2].movedim(0, 1))
    a, b, c, d = layers
    for pages in [a, b, d], [c, b, a], [a, b[:, :3]], [a, layers.clone()[1]]:
        assert worker._stacked(pages) is pages


def test_a_block_that_is_listed_but_never_loads_is_tried_once(folder, monkeypatch):
    with Engine(folder) as engine:
        engine.ask()
        monkeypatch.setattr(device._Window, "upload", lambda *_: 1 / 0)
        assert (engine.ask(), engine.seen["failed loads"]) == (0, 1)


def test_blocks_that_another_connector_is_still_loading_are_not_saved(folder, monkeypatch):
    with Engine(folder) as engine:
        connector = engine.scheduler.connector
        admit = connector.update_state_after_alloc  # As MultiConnector tells those not chosen.
        monkeypatch.setattr(connector, "get_num_new_matched_tokens", lambda *_: (96, True))
        monkeypatch.setattr(connector, "update_state_after_alloc", lambda *it: admit(*it[:2], 0))
        request = engine.add(range(96 + 1))
        engine.step()
        engine.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
        assert not engine.scheduler.schedule().kv_connector_metadata.saves


def test_a_waiting_request_is_prefetched(folder):
    with Engine(folder, "ram=1MB,{}/kv=1GB", max_num_seqs=1) as engine:
        engine.ask()
        assert engine.scheduler.reset_prefix_cache()
        engine.drain()
        engine.add(range(500, 510), answer=200)
        engine.add(range(100))
        engine.step()
        store, deadline = engine.workers[0]._worker.mover.store, time.monotonic() + 60
        while store.counters()["ram"]["promoted_bytes"] < 3 * store.block_size:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        engine.drain()
        assert store.counters()["ram"]["read_bytes"] == 3 * store.block_size


def test_what_ran_before_the_weights_changed_is_never_restored(folder):
    with Engine(folder) as engine:
        engine.ask(range(200, 300))
        engine.add(range(100), answer=40)
        engine.step()
        engine.scheduler.reset_connector_cache()
        engine.drain()
        assert engine.scheduler.reset_prefix_cache()
        assert [engine.ask(), engine.ask(range(200, 300)), engine.ask()] == [0, 0, 96]


def test_keys_cover_the_engine(folder):
    def restored(**setup):
        with Engine(folder, **setup) as engine:
            return engine.ask()

    assert [restored(), restored(max_num_seqs=4, served_model_name="other")] == [0, 96]
    others = [{"ranks": 2}, {"layout": "LBNHC"}, {"split": 2}, {"dtype": "bfloat16"}]
    others += [
        {"max_model_len": 400},
        {"hf_overrides": {"rms_norm_eps": 0.1}},
        {"load_format": "dummy"},
        {"load_format": "modelexpress"},
        {"code_revision": "other"},
    ]
    assert [restored(**setup) for setup in others] == [0] * len(others)
    (folder / "model/model.safetensors").write_bytes(b"two")
    assert [restored(), restored()] == [0, 96]


def test_keys_cover_the_request(folder):
    def image(name):
        return {"mm_features": [MultiModalFeatureSpec(None, "image", name, PlaceholderRange(4, 8))]}

    (adapter := folder / "adapter").write_bytes(b"one")
    lora = {"lora_request": LoRARequest("tuned", 1, str(adapter))}
    variants = [{}, {"cache_salt": "a"}, {"cache_salt": "b"}, lora, image("cat"), image("dog")]
    variants += [{"prompt_embeds": torch.full((100, 4), value)} for value in (1.0, 2.0)]
    with Engine(folder) as engine:
        planner = engine.scheduler.connector._planner

        def names(**more):
            request = engine.add(range(100), **more)
            return planner._names(planner._requests[request.request_id], 100)

        found = [names(**more) for more in variants]
        assert found == [names(**more) for more in variants]
        adapter.write_bytes(b"two")
        found.append(names(**lora))
    assert len({name for chain in found for name in chain}) == 3 * len(found)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ({"transfer": {"kv_load_failure_policy": "fail"}}, "would fail its request"),
        ({"transfer": {"kv_role": "kv_producer"}}, "kv_both"),
        ({"enable_prefix_caching": False}, "Prefix caching is off"),
        ({"prefix_caching_hash_algo": "xxhash"}, "collide"),
        ({"windows": (64, 64)}, "only full attention"),
        ({"windows": (64, 0), "hf_overrides": {"sliding_window": 64}}, "only full attention"),
        ({"weight_transfer_config": {"backend": "nccl"}}, "weights change"),
        ({"distributed_executor_backend": "external_launcher"}, "external launcher"),
        ({"tiers": ""}, "SEATRIAL_KV_TIERS"),
    ],
)
def test_what_cannot_be_restored_is_refused_at_start(folder, setup, message):
    with pytest.raises(BadInput, match=message):
        Engine(folder, **setup)


def test_context_parallelism_and_several_kinds_of_cache_are_refused(folder):
    with Engine(folder) as engine:
        config, caches = engine.scheduler.vllm_config, engine.scheduler.kv_cache_config
    for kind in "decode", "prefill":
        split = copy.deepcopy(config)
        setattr(split.parallel_config, f"{kind}_context_parallel_size", 2)
        with pytest.raises(BadInput, match="Context parallelism"):
            model.check(split, caches)
    caches.kv_cache_groups *= 2
    with pytest.raises(BadInput, match="2 kinds of cache"):
        model.check(config, caches)


def test_a_cache_that_is_not_whole_pages_is_refused(folder):
    with Engine(folder) as engine, pytest.raises(BadInput, match="not whole pages"):
        engine.workers[0].register_kv_caches(
            {name: it[..., :48] for name, it in engine.memory[0].items()}
        )
