# yaml-language-server: $schema=../docs/plan.schema.json
#
# Accept eight nodes and the pool that they share. Start Ray on them first: see docs/cluster.md.
name: cluster-acceptance
model: Qwen/Qwen2.5-72B-Instruct

cluster:
  address: 10.0.0.1:6379
  nodes: gpu-*
  count: 8
  shared: [/mnt/pool]              # one filesystem for all: NFS, Lustre or a cluster filesystem

engine:
  url: http://127.0.0.1:8000       # loopback, so each node has its own, and loads it
  start: >-
    VLLM_SERVER_DEV_MODE=1 vllm serve Qwen/Qwen2.5-72B-Instruct
    --host 127.0.0.1 --tensor-parallel-size 8 --enable-prompt-tokens-details
    ${CONNECTOR:+--kv-transfer-config "$CONNECTOR"}
  ready_timeout: 30min

arms:
  recompute:
  pool:
    nodes: [gpu-01, all]           # gpu-01 is the canary
    check: mountpoint /mnt/pool
    apply: mount /mnt/pool
    revert: umount /mnt/pool
    env:
      SEATRIAL_KV_TIERS: /mnt/pool/kv=100TB
      CONNECTOR: >-
        {"kv_connector": "SeatrialConnector", "kv_connector_module_path": "seatrial.kv.adapters.vllm",
        "kv_role": "kv_both", "kv_load_failure_policy": "recompute"}
    storage: [{path: /mnt/pool/kv, transport: rdma, device_cache: 512GB}]

workloads:                         # counts are the whole cluster's
  moved: {kind: restore, migrate: true, conversations: 128, input_tokens: 30000, output_tokens: 64}
  chat: {kind: synthetic, requests: 16000, concurrency: 512, input_tokens: 2000, output_tokens: 200}

gates:
  - name: G1 arrival
    kind: inspect
    require:
      - accelerators.count == 8    # on every node
      - total.accelerators.count == 64
      - audit.failures == 0
      - nodes.outliers == 0

  - name: G2 baseline
    kind: probe
    probes:
      pool: {kind: storage, path: /mnt/pool, arm: pool, duration: 1min}
      fabric: {kind: network, transport: rdma, device: mlx5_0}
    require:
      - pool.n1.total.read_bandwidth >= 10 GB/s
      - pool.total.read_bandwidth >= 90% of 80 GB/s
      - pool.fairness >= 80%
      - fabric.bandwidth >= 90% of 400 Gbit/s

  - name: G3 benefit
    kind: compare
    workloads: [moved, chat]
    require:
      - moved.ttft.p50 improves >= 5x
      - chat.throughput worsens <= 5%

  - name: G4 stability
    kind: soak
    duration: 72h
    workloads: [moved, chat]
    require:
      - chat.ttft.p99 <= 2 s
      - chat.throughput drifts <= 5%
      - faults == 0
