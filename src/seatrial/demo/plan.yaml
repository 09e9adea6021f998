# Does restoring a conversation's KV cache from this machine's disk beat recomputing it?
# `seatrial demo` copies this plan to a temporary folder and runs it there, like any other.
name: KV restore against recompute
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  url: http://127.0.0.1:0        # port 0: Seatrial picks a free one and sets SEATRIAL_PORT
  start: seatrial serve --model HuggingFaceTB/SmolLM2-135M-Instruct
  ready_timeout: 5min

arms:
  recompute:                     # the baseline: no cache at all
    env: {SEATRIAL_KV_TIERS: ""}
  disk:
    env: {SEATRIAL_KV_TIERS: ./kv=1GB}
    storage: [./kv]              # cold reads must be seen here, or the gate is invalid

workloads:
  restore: {kind: restore, conversations: 2, input_tokens: 800, output_tokens: 4}
  chat: {kind: synthetic, requests: 4, concurrency: 2, input_tokens: 100, output_tokens: 4}

gates:
  - name: G1 arrival
    kind: inspect
    require:
      - cpu.count >= 1
      - memory.total >= 2 GB

  - name: G2 baseline
    kind: probe
    probes:
      disk: {kind: storage, path: ., size: 256MB, duration: 2s}
    require:
      - disk.read_bandwidth >= 50 MB/s

  - name: G3 benefit
    kind: compare
    workloads: [restore]
    pairs: 4
    require:
      - restore.ttft.p50 improves >= 50%
      - restore.error_rate == 0

  - name: G4 stability rehearsal
    kind: soak
    rehearsal: true              # a real one runs for 72h
    duration: 20s
    workloads: [restore, chat]
    require:
      - error_rate == 0          # with no workload named: in every one
      - engine.exits == 0
    observe:                     # shown, with no say in the verdict
      - chat.throughput drifts <= 5%
      - chat.ttft.p99 <= 2 s
