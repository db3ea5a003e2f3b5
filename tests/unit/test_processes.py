import subprocess
import uuid

from gpuslice_agent import processes


def test_a_container_that_has_not_yet_changed_to_its_root_keeps_its_ticket_in_use(tmp_path):
    ticket = uuid.uuid4().hex
    source, target = tmp_path / f"{ticket}.json", tmp_path / f"rootfs{processes.SLICE_FILE}"
    target.parent.mkdir(parents=True)
    source.touch()
    target.touch()
    script = 'mount --bind "$0" "$1" && echo mounted && read end'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, source, target]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as runtime:
        assert runtime.stdout.readline() == "mounted\n"
        source.unlink()
        assert ticket in processes.tickets_in_use()
        assert ticket not in processes.by_ticket()

    assert ticket not in processes.tickets_in_use()
