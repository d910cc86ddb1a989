"""Real systemd, Docker, Podman and containerd, in a virtual machine whose image is built once.

Building needs root or sudo, debootstrap and qemu. `python -m tests.support.vm` only builds.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.databases import unused_port

# `admin` has sudo and may read the journal. `plain` has neither.
RECIPE = r"""
set -eu
export PATH="$PATH:/usr/sbin:/sbin"
packages=systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,openssh-server,sudo
packages=$packages,containerd,runc,containernetworking-plugins,iptables,iproute2,busybox-static
packages=$packages,docker.io,apparmor,podman,podman-compose,netavark,aardvark-dns,uidmap,slirp4netns
debootstrap --variant=minbase --include=$packages,linux-image-cloud-amd64 bookworm root
ssh-keygen -q -t ed25519 -N '' -C '' -f key
printf '[Match]\nDriver=virtio_net\n[Network]\nAddress=10.0.2.15/24\n' \
  >root/etc/systemd/network/a.network
systemctl_in_image='chroot root systemctl --root=/'
$systemctl_in_image enable systemd-networkd
$systemctl_in_image disable docker docker.socket containerd podman podman.socket podman-restart \
  podman-auto-update podman-auto-update.timer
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
: >root/etc/resolv.conf
echo '/dev/vda / ext4 defaults 0 0' >root/etc/fstab
echo "vm $(cat root/etc/ssh/ssh_host_ed25519_key.pub)" >known_hosts
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
cp root/usr/bin/busybox busybox
rm root/var/cache/apt/archives/*.deb
mkfs.ext4 -q -d root disk.img 4G
rm -rf --one-file-system root
chown "$1" ./*
"""
# Logging in takes seconds under emulation. The kept connection ends with the guest.
_ONE_LOGIN = ("-oControlMaster=auto", "-oControlPersist=10m", "-oControlPath=/tmp/opscli-vm-%C")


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
        command = ["ssh", "-F", self.config_file, *_ONE_LOGIN, f"{user}@vm", "sh"]
        return subprocess.run(
            command, input=script, text=True, capture_output=True, check=check, timeout=600
        )

    @contextmanager
    def reaching(self, port):
        """Meanwhile, this port of the guest's loopback leads to the same port of ours."""
        command = ["ssh", "-F", self.config_file, "-R", f"{port}:127.0.0.1:{port}", "root@vm"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, "echo; cat"], **pipes) as tunnel:
            assert tunnel.stdout.readline()
            try:
                yield
            finally:
                tunnel.kill()


@contextmanager
def booted(folder, *, files=None, forward=None):
    """The folder `files` appears at /mnt. The guest's port `forward` is that of our loopback too.

    The guest can open no connection to the outside.
    """
    built, port = image(), unused_port()
    network = f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"
    if forward:
        network += f",hostfwd=tcp:127.0.0.1:{forward}-:{forward}"
    disks = [built / "disk.img"]
    if files:  # far quicker than copying over SSH
        disks.append(folder / "files.img")
        subprocess.run(["/sbin/mkfs.ext4", "-q", "-d", files, disks[1], "300M"], check=True)
    machine = Machine(
        f"Host vm\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias vm\n BatchMode yes\n"
        f" IdentityFile {built}/key\n IdentitiesOnly yes\n ConnectTimeout 30\n"
        f" UserKnownHostsFile {built}/known_hosts\n",
        folder / "ssh_config",
    )
    machine.config_file.write_text(machine.ssh_config)
    qemu = subprocess.Popen(
        [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-snapshot", "-display", "none"),
            *("-kernel", built / "kernel", "-initrd", built / "initrd"),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"),
            *(word for disk in disks for word in ("-drive", f"file={disk},format=raw,if=virtio")),
            *("-netdev", network),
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
        if files:
            machine.ssh("mount -o ro /dev/vdb /mnt")
        yield machine
    finally:
        qemu.kill()
        qemu.wait()


@pytest.fixture(scope="session")
def vm(tmp_path_factory):
    with booted(tmp_path_factory.mktemp("vm")) as machine:
        yield machine


if __name__ == "__main__":
    print(image())
