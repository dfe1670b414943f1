"""The usage ledger on a real disk. Each `UsageLedger` is what one gateway process has."""

import asyncio
import signal
import sys
import threading
from datetime import date

import pytest

from voxfleet_gateway.backend.usage import UsageMeter, hold_usage
from voxfleet_gateway.storage import usage as stored
from voxfleet_gateway.storage.usage import Usage, UsageLedger
from voxfleet_gateway.storage.volume import Volume
from voxfleet_shared.config import Settings

DAY = date(2027, 1, 31)
ONE = Usage(requests=1, audio_seconds=1.5)
KILLED = """
import asyncio, os, sys
from voxfleet_gateway.backend.usage import UsageMeter
from voxfleet_gateway.storage.usage import Usage, UsageLedger
from voxfleet_gateway.storage.volume import Volume
from voxfleet_shared.config import Settings

async def main():
    settings = Settings(data_dir=sys.argv[1])
    meter = UsageMeter(UsageLedger(Volume(settings)), settings.data_dir)
    meter.add("asr", Usage(requests=1, audio_seconds=1.5))
    await meter.ledger.wait_until_written(60)
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""


@pytest.fixture
def gateway(tmp_path):
    return lambda: UsageMeter(UsageLedger(Volume(Settings(data_dir=tmp_path))), tmp_path)


async def everything(meter):
    return sum((await meter.read(date.min, date.max)).values(), Usage())


async def test_gateways_add_up_while_they_compact(gateway, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_COMPACT_AFTER_LINES", 4)
    meters = [gateway(), gateway()]
    for count in range(1, 21):
        meters[count % 2].add("asr", ONE)
        await meters[count % 2].ledger.wait_until_written(60)
        assert await everything(meters[0]) == Usage(requests=count, audio_seconds=1.5 * count)
    for meter in meters:
        await meter.ledger.aclose()
    assert {path.read_text().count("\n") for path in tmp_path.glob("usage/*/*")} == {1}
    assert (await everything(gateway())).requests == 20


async def test_it_survives_kill_9(gateway, tmp_path):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, tmp_path)
    assert await process.wait() == -signal.SIGKILL
    assert await everything(gateway()) == ONE


async def test_a_job_counts_once_on_the_day_that_it_was_submitted(gateway):
    submitted = 1801439999.5  # The last second of DAY.
    for meter in (gateway(), gateway()):
        for created_at in (submitted, submitted, submitted - 60):  # The last reused the id.
            await meter.record_job("job_1", created_at, {"asr": ONE})
        await meter.ledger.aclose()
    assert await gateway().read(date.min, date.max) == {(DAY, "asr"): ONE + ONE}


async def test_format_1_is_read_and_damage_costs_only_its_line(gateway, tmp_path):
    (folder := tmp_path / "usage" / "2027-01-31").mkdir(parents=True)
    line = '\n{"format":1,"model":"asr","usage":{"requests":1,"audio_seconds":1.5}}'
    later = line.replace('"format":1', '"format":2')
    (folder / "a.jsonl").write_text(line + line[:-1] + "\0\0" + later + line)
    (folder / "a.draft").write_text(line)
    (tmp_path / "usage" / ".DS_Store").touch()
    assert await gateway().read(DAY, DAY) == {(DAY, "asr"): ONE + ONE}
    assert not await gateway().read(date(2027, 2, 1), date.max)


async def test_what_cannot_be_written_is_shown_and_written_later(gateway, tmp_path):
    (tmp_path / "usage").touch()  # No folder can be made.
    meter = gateway()
    for _ in range(2):
        await meter.record("asr", ONE)
    assert (await everything(meter), await everything(gateway())) == (ONE + ONE, Usage())
    (tmp_path / "usage").unlink()
    assert (await everything(meter), await everything(gateway())) == (ONE + ONE, ONE + ONE)


async def test_a_hung_disk_delays_only_the_first_request(gateway, monkeypatch):
    meter, recovered, make_folder = gateway(), threading.Event(), stored.make_folder
    monkeypatch.setattr(stored, "make_folder", lambda it: recovered.wait(60) and make_folder(it))
    await meter.record("asr", ONE)
    meter.add("asr", ONE)
    async with asyncio.timeout(30):
        await meter.ledger.wait_until_written(60)
    recovered.set()
    assert await everything(meter) == ONE + ONE


async def test_held_usage_is_not_counted(gateway):
    meter = gateway()
    with hold_usage() as held:
        await asyncio.create_task(meter.record("asr", ONE))
    assert (held, await everything(meter)) == ({"asr": ONE}, Usage())
