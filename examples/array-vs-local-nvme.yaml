# yaml-language-server: $schema=../docs/plan.schema.json
#
# Does an NVMe-oF array beat a local NVMe drive at restoring long conversations?
# The workload and the two gains are those of a storage vendor's published test
# (github.com/mingxin-tech/mingxin-kvcache-bench): Qwen3-Coder-480B on eight MI308X.
# That test ran each point once, and its repeats differ by 5%, so this plan runs six pairs.
name: array-acceptance
model: Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8

engine:
  url: http://127.0.0.1:8000
  # Dev mode gives vLLM the reset that makes a restore cold without a restart.
  start: >-
    VLLM_SERVER_DEV_MODE=1 vllm serve Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8
    --host 127.0.0.1 --tensor-parallel-size 8 --max-model-len 32768 --enable-prompt-tokens-details
    --kv-transfer-config '{"kv_connector": "SeatrialConnector",
    "kv_connector_module_path": "seatrial.kv.adapters.vllm",
    "kv_role": "kv_both", "kv_load_failure_policy": "recompute"}'
  ready_timeout: 30min

arms:
  local-nvme:                      # the baseline, which the report names beside every gain
    env: {SEATRIAL_KV_TIERS: /srv/kv=2TB}
    storage: [{path: /srv/kv, transport: pcie}]
  array:
    check: mountpoint /mnt/array   # if it is mounted already, it is left mounted
    apply: mount /mnt/array
    revert: umount /mnt/array
    env: {SEATRIAL_KV_TIERS: /mnt/array/kv=14TB}
    # Put in the array's own DRAM: twice that is written before each cold read.
    storage: [{path: /mnt/array/kv, transport: rdma, device_cache: 256GB}]

workloads:
  restore: {kind: restore, conversations: 34, concurrency: [8, 16, 32], input_tokens: 30000, output_tokens: 64}
  chat: {kind: synthetic, requests: 2000, concurrency: 64, input_tokens: 2000, output_tokens: 200}

limits: [error_rate <= 20%, accelerators.temperature <= 95 C]   # either stops the trial at once

gates:
  - name: G1 arrival
    kind: inspect
    require:
      - accelerators.count == 8
      - accelerators.model == *MI308X*
      - accelerators.memory >= 192 GB
      - audit.failures == 0

  - name: G2 baseline
    kind: probe
    probes:
      array: {kind: storage, path: /mnt/array, arm: array, duration: 2min}
    require:
      - array.read_bandwidth >= 90% of 11 GB/s

  - name: G3 benefit
    kind: compare
    workloads: [restore, chat]
    pairs: 6
    require:
      - restore.ttft.p50 improves >= 25%       # at each of the three levels
      - restore.throughput improves >= 29%
      - chat.ttft.p50 worsens <= 50 ms         # the array must not cost ordinary traffic

  - name: G4 stability
    kind: soak
    duration: 72h
    workloads: [restore, chat]
    require:
      - chat.ttft.p99 <= 2 s
      - chat.throughput drifts <= 5%
      - memory.leak <= 2 GB
      - faults == 0
