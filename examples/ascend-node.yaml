# yaml-language-server: $schema=../docs/plan.schema.json
#
# Accept one Ascend 910B node that already serves a model over the OpenAI API.
# Nothing is changed, so there are no arms. The inventory comes from npu-smi.
name: ascend-node
model: Qwen/Qwen2.5-32B-Instruct
tokenizer: /models/Qwen2.5-32B-Instruct      # a folder, since the node may have no internet

engine:
  url: http://127.0.0.1:8000                 # with no `start`, it must be up

workloads:
  chat:
    kind: synthetic
    api: chat
    requests: 1000
    concurrency: 32
    input_tokens: 2000
    output_tokens: 200
    slo: {ttft: 2s, tpot: 80ms}

limits: [accelerators.temperature <= 90 C]

diagnostics:                                 # kept if a gate does not pass
  cards: npu-smi info

gates:
  - name: G1 arrival
    kind: inspect
    require:
      - accelerators.count == 8
      - accelerators.model == 910B*
      - accelerators.memory >= 64 GB
      - accelerators.health == OK
      - accelerators.peers == 7              # every card reaches every other over HCCS
      - audit.failures == 0

  - name: G2 baseline
    kind: probe
    probes:
      drive: {kind: storage, path: /data, size: 100GB, duration: 1min}
    require:
      - drive.read_bandwidth >= 90% of 6.8 GB/s

  - name: G4 stability
    kind: soak
    duration: 72h
    workloads: [chat]
    require:
      - chat.slo_rate >= 99%
      - chat.throughput drifts <= 5%
      - faults == 0
