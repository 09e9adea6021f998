# yaml-language-server: $schema=../docs/plan.schema.json
#
# Do models load, and checkpoints save, faster on an array than on NFS?
# No engine is needed. A probe with no `path` runs on each arm's storage.
name: nfs-vs-array

arms:
  nfs:
    storage: [{path: /mnt/nfs/trial, transport: tcp, device_cache: 64GB}]
  array:
    check: mountpoint /mnt/array
    apply: mount /mnt/array
    revert: umount /mnt/array
    storage: [{path: /mnt/array/trial, transport: rdma, device_cache: 256GB}]

gates:
  - name: G3 benefit
    kind: compare
    pairs: 6
    probes:
      # Synthetic, incompressible tensors. For your own, give `model:` in place of `size:`.
      load: {kind: weights, size: 64GB, ranks: 8}
      save: {kind: checkpoint, size: 64GB, ranks: 8}
    require:
      - load.load_time improves >= 2x
      - save.save_time improves >= 40%
