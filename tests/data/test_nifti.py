"""Headers that are odd, but that other programs write."""

import gzip

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.data.image_files import open_raster
from cudnngraph.tasks.placement import orientation

nibabel = pytest.importorskip("nibabel")

VOXELS = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def with_header(path, **fields):
    content = bytearray(nibabel.Nifti1Image(VOXELS.T, np.eye(4)).to_bytes())
    for name, value in fields.items():
        np.frombuffer(content, nibabel.nifti1.header_dtype, 1)[name] = value
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def test_an_offset_of_0_means_the_end_of_the_header(tmp_path):
    np.testing.assert_array_equal(cg.read_stack(with_header(tmp_path / "a.nii", vox_offset=0))[:, 0], VOXELS)


def test_a_quaternion_that_was_rounded_up_is_a_half_turn(tmp_path):
    with open_raster(with_header(tmp_path / "a.nii", sform_code=0, qform_code=1, quatern_d=1.00001)) as raster:
        assert orientation(raster) == "LPS"


def test_a_size_that_is_not_finite_is_no_size(tmp_path):
    with open_raster(with_header(tmp_path / "a.nii", pixdim=[1, 2, np.nan, np.inf, 1, 1, 1, 1])) as raster:
        assert raster.scale == {"X": 2}


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_more_planes_than_the_file_could_hold_are_refused_at_once(tmp_path, name):
    path = with_header(tmp_path / name, dim=[4, 5, 4, 32000, 32000, 1, 1, 1])
    with pytest.raises(cg.FormatError, match="too small for"), open_raster(path):
        pass
