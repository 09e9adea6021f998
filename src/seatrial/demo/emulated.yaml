# Does restoring a conversation's KV cache from this machine's disk beat recomputing it?
# Compute is emulated from the model's shape and the rates below. The KV bytes and the disk are real.
# `seatrial demo --emulated` copies this plan to a temporary folder and runs it like any other.
name: KV restore against recompute
model: example-8b                # built in: the shape of a typical 8B model
tokenizer: words                 # the emulated engine counts a word as a token

engine:
  url: http://127.0.0.1:0        # port 0: Seatrial picks a free one and sets SEATRIAL_PORT
  start: seatrial serve --emulated --model example-8b --tflops 15 --memory-bandwidth 800GB/s
  ready_timeout: 1min

arms:
  recompute:                     # the baseline: no cache at all
    env: {SEATRIAL_KV_TIERS: ""}
  disk:
    env: {SEATRIAL_KV_TIERS: ./kv=1GB}
    storage: [./kv]              # cold reads must be seen here, or the gate is invalid

workloads:
  restore: {kind: restore, conversations: 2, input_tokens: 400, output_tokens: 4}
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
      disk: {kind: storage, path: ., size: 128MB, duration: 1s}
    require:
      - disk.read_bandwidth >= 50 MB/s

  - name: G3 benefit
    kind: compare
    workloads: [restore]
    pairs: 4
    require:
      - restore.ttft.p50 improves >= 25%
      - restore.error_rate == 0

  - name: G4 stability rehearsal
    kind: soak
    rehearsal: true              # a real one runs for 72h
    duration: 4s
    workloads: [restore, chat]
    require:
      - error_rate == 0          # with no workload named: in every one
      - engine.exits == 0
    observe:                     # shown, with no say in the verdict
      - chat.throughput drifts <= 5%
      - chat.ttft.p99 <= 2 s
