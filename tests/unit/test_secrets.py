import pytest

from seatrial.evidence.secrets import Redactor


@pytest.mark.parametrize(
    "text",
    [
        "vllm serve m --api-key hunter22 --port 1",
        "vllm serve m --api-key='hunter22 too'",
        "HF_TOKEN=hunter22 ./serve.sh",
        "mount -o username=me,password=hunter22,vers=3 //nas/kv /mnt",
        "nvme connect --dhchap-secret DHHC-1:00:hunter22:",
        "redis://default:hunter22@cache:6379",
        "curl -H 'Authorization: Bearer hunter22'",
        "serve --hf_token \\\n  hunter22",
        "serve --api_key  first-key hunter22 --port 1",
        "ipmitool -U me -P hunter22 sdr; sshpass -p hunter22 ssh; redis-cli -a hunter22",
        "redis://:hunter22@cache",
        '{"aws_secret_access_key": "hunter22"}',
        "nvme connect -S DHHC-1:00:hunter22:",
        "curl -u me:hunter22 -H 'X-Auth-Token: hunter22'",
        "the key is from-the-environment-hunter22",
    ],
)
def test_secrets_are_masked(text):
    redactor = Redactor([("NGC_AUTHTOKEN", "from-the-environment-hunter22")])
    assert "hunter22" not in redactor.text(text)


def test_the_rest_is_left_alone():
    text = "serve --max-num-batched-tokens 819200 --tokenizer mine MAX_TOKENS=819200 --api-key $KEY"
    assert Redactor({"MAX_TOKENS": "819200", "USE_AUTH": "1"}.items()).text(text) == text
