import os

from support.machines import tree

from seatrial.measure import cold, devices


def test_eviction_makes_a_warm_file_cold(disk):
    (disk / "kv").write_bytes(os.urandom(4 << 20))
    os.mkfifo(disk / "pipe")

    def physically_read():
        before = devices.counters({}, [os.getpid()])
        (disk / "kv").read_bytes()
        return devices.since(before, devices.counters({}, [os.getpid()])).by_engine

    assert physically_read() < 1 << 20
    cold.evict(disk)
    assert physically_read() >= 4 << 20


def test_raid_over_nvme_of_is_one_device_with_its_members_transport(tmp_path):
    root = tree(
        tmp_path,
        {
            "proc/self/mountinfo": f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"2 1 9:0 / {tmp_path}/my\\040array rw shared:1 - xfs /dev/md0 rw\n",
            "my array/kv/file": "",
            "sys/devices/md0/stat": "1 0 2048 0",
            "sys/devices/nvme1n1/device/transport": "rdma\n",
        },
        {"sys/dev/block/9:0": "sys/devices/md0", "sys/devices/md0/slaves/a": "sys/devices/nvme1n1"},
    )
    device = devices.backing(root / "my array/kv", root)
    assert (device.source, device.transport, device.counters) == ("/dev/md0", "rdma", "device")
    assert devices.counters({"a": device, "b": device}, None, root).by_device == {"9:0": 1 << 20}


def test_nfs_counts_bytes_from_the_server(tmp_path):
    root = tree(
        tmp_path,
        {
            "proc/self/mountinfo": "1 0 0:60 / / rw - nfs4 nas:/kv rw,vers=4.2,proto=rdma\n",
            "proc/self/mountstats": "device nas:/other mounted on /x\n\tbytes:\t9 9 9 9 9 9 9 9\n"
            "device nas:/kv mounted on / with fstype nfs4\n\tbytes:\t1 2 3 4 500 6 7 8\n",
        },
    )
    device = devices.backing(root, root)
    assert device.transport == "rdma"
    assert devices.counters({"a": device}, None, root).by_device == {"0:60": 500}


def test_a_container_falls_back_on_its_processes(tmp_path):
    root = tree(tmp_path, {"proc/self/mountinfo": "1 0 0:50 / / rw - overlay overlay rw\n"})
    assert devices.backing(root, root).counters == "process"
