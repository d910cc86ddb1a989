"""Real systemd, in a virtual machine whose image is built once and cached.

Building needs root or sudo, debootstrap and qemu. `python tests/support/vm.py` only builds.
"""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

# `admin` has sudo and may read the journal. `plain` has neither.
RECIPE = r"""
set -eu
export PATH="$PATH:/usr/sbin:/sbin"
packages=systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,openssh-server,sudo
debootstrap --variant=minbase --include=$packages,linux-image-cloud-amd64 bookworm root
ssh-keygen -q -t ed25519 -N '' -C '' -f key
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' >root/etc/systemd/network/a.network
systemctl_in_image='chroot root systemctl --root=/'
$systemctl_in_image enable systemd-networkd
$systemctl_in_image mask systemd-networkd-wait-online apt-daily.timer apt-daily-upgrade.timer
mkdir -p root/etc/ssh/keys root/var/lib/systemd/linger
echo 'AuthorizedKeysFile /etc/ssh/keys/all' >root/etc/ssh/sshd_config.d/tests.conf
install -m 644 key.pub root/etc/ssh/keys/all
chroot root useradd -m -p '*' -G systemd-journal admin
chroot root useradd -m -p '*' plain
touch root/var/lib/systemd/linger/plain
echo 'admin ALL=(ALL) NOPASSWD: ALL' >root/etc/sudoers.d/admin
echo vm >root/etc/hostname
echo '127.0.0.1 localhost vm' >root/etc/hosts
echo '/dev/vda / ext4 defaults 0 0' >root/etc/fstab
echo "vm $(cat root/etc/ssh/ssh_host_ed25519_key.pub)" >known_hosts
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
mkfs.ext4 -q -d root disk.img 1500M
rm -rf --one-file-system root
chown "$1" ./*
"""


def image():
    """The folder with the disk, kernel and keys."""
    cache = Path.home() / ".cache/opscli-tests"
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / f"vm-{hashlib.sha256(RECIPE.encode()).hexdigest()[:12]}"
    with (cache / "vm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            building = folder.with_suffix(f".{os.getpid()}")
            building.mkdir()
            as_root = ["sudo"] if os.getuid() else []
            script = ["sh", "-c", RECIPE, "sh", str(os.getuid())]
            subprocess.run([*as_root, *script], cwd=building, check=True)
            shutil.move(building, folder)
    return folder


@dataclass
class Machine:
    """`ssh_config` is the text of a configuration in which `vm` is this machine."""

    ssh_config: str
    config_file: Path

    def ssh(self, script, user="root", check=True):
        command = ["ssh", "-F", self.config_file, f"{user}@vm", "sh"]
        return subprocess.run(
            command, input=script, text=True, capture_output=True, check=check, timeout=120
        )


@pytest.fixture(scope="session")
def vm(tmp_path_factory):
    built = image()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("vm")
    machine = Machine(
        f"Host vm\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias vm\n BatchMode yes\n"
        f" IdentityFile {built}/key\n IdentitiesOnly yes\n ConnectTimeout 30\n"
        f" UserKnownHostsFile {built}/known_hosts\n",
        folder / "ssh_config",
    )
    machine.config_file.write_text(machine.ssh_config)
    qemu = subprocess.Popen(
        [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "768", "-snapshot", "-display", "none"),
            *("-kernel", built / "kernel", "-initrd", built / "initrd"),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"),
            *("-drive", f"file={built}/disk.img,format=raw,if=virtio"),
            *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
            *("-device", "virtio-net-pci,netdev=net", "-device", "virtio-rng-pci"),
            *("-serial", f"file:{folder}/console.log"),
        ],
        stdin=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 600
        while machine.ssh("systemctl is-system-running --wait; :", check=False).returncode:
            assert qemu.poll() is None, "qemu exited"
            assert time.monotonic() < deadline, f"no SSH; see {folder}/console.log"
            time.sleep(2)
        yield machine
    finally:
        qemu.kill()
        qemu.wait()


if __name__ == "__main__":
    print(image())
