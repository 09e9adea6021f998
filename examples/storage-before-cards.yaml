# yaml-language-server: $schema=../docs/plan.schema.json
#
# The array has come and the cards have not. Compute is emulated from the model's shape, and the
# KV bytes and the storage are real. The report is labelled "emulated accelerator" throughout.
name: storage-before-cards
model: Qwen/Qwen3-Coder-480B-A35B-Instruct
tokenizer: words

engine:
  url: http://127.0.0.1:0
  # What the eight cards on order should sustain together. Only config.json is read.
  start: >-
    seatrial serve --emulated --model Qwen/Qwen3-Coder-480B-A35B-Instruct
    --tflops 800 --memory-bandwidth 30TB/s

arms:
  local-nvme:
    env: {SEATRIAL_KV_TIERS: /srv/kv=1TB}
    storage: [/srv/kv]
  array:
    env: {SEATRIAL_KV_TIERS: /mnt/array/kv=1TB}
    storage: [{path: /mnt/array/kv, transport: rdma, device_cache: 256GB}]

workloads:
  restore: {kind: restore, conversations: 16, input_tokens: 30000, output_tokens: 8}

gates:
  - name: G1 arrival
    kind: inspect
    require:
      - nvmeof.paths >= 2
      - audit.pfc == 0                       # named, so a rule that could not run is no pass
      - audit.mtu == 0

  - name: G2 baseline
    kind: probe
    probes:
      array:                                 # reads in the size of this model's KV blocks too
        kind: storage
        path: /mnt/array
        arm: array
        model: Qwen/Qwen3-Coder-480B-A35B-Instruct
        duration: 1min
    require:
      - array.read_bandwidth >= 90% of 11 GB/s
      - array.kv.read_latency.p99 <= 20 ms

  - name: G3 benefit
    kind: compare
    workloads: [restore]
    require:
      - restore.ttft.p50 improves >= 25%
