import numpy as np
import pytest
from safetensors.numpy import save_file

from voxfleet_gateway.storage.records import Record, RecordStore
from voxfleet_gateway.storage.volume import Volume
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import UnavailableError


async def test_a_stored_voice_of_format_1_opens_and_bad_neighbours_are_left_alone(tmp_path):
    fields = {"format": "1", "created_at": "1.5", "name": "Me", "consent": "c", "transcript": "Hi"}
    folder = tmp_path / "voices"
    folder.mkdir()
    first, newer, damaged = (folder / f"voice_{digit * 32}.safetensors" for digit in "123")
    save_file({"samples": np.ones(3, np.float32)}, first, fields)
    save_file({"samples": np.ones(3, np.float32)}, newer, fields | {"format": "2"})
    damaged.write_bytes(b"rubbish")
    records = RecordStore(folder, "voice", ttl_s=1, volume=Volume(Settings(data_dir=tmp_path)))
    records.sweep()
    assert await records.all() == [Record(first.stem, fields)]
    assert (await records.find(first.stem)).tensors["samples"].tolist() == [1, 1, 1]
    assert len(list(folder.iterdir())) == 3


async def test_a_folder_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "voices").touch()
    records = RecordStore(tmp_path / "voices", "voice", volume=Volume(Settings(data_dir=tmp_path)))
    with pytest.raises(UnavailableError, match="Cannot write to data_dir"):
        await records.add(Record(records.new_id(), {}))
