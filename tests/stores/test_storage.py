"""The disk and a real store keep the same promises."""

import pytest

from tests.processes import run_script

PROMISES = """
    import glob, os, sys
    from supervisor._child.formats.listing import Listing
    from supervisor._child.formats.storage import signatures_of, storage_of

    storage = storage_of(root := os.environ["ROOT"])
    names = ["a [1].txt", ".hidden", "é?.txt", "sub/b.txt", "sub/.c/d.txt", "sub/deep/e.txt", "subway/f.gz"]
    assert storage.files_in(root) == {} and storage.signature(f"{root}/a") is None
    for name in names:
        storage.write(f"{root}/{name}", name.encode())
    assert sorted(storage.files_in(root)) == sorted(names[:3])
    assert storage.files_in(f"{root}/sub/b.txt") == storage.files_in(f"{root}/sub/b.txt", deep=True) == {}
    assert storage.is_folder(f"{root}/sub") and not storage.is_folder(f"{root}/su")
    listed = {f"{root}/{name}": signature for name, signature in storage.files_in(root, deep=True).items()}
    assert listed == {f"{root}/{name}": storage.signature(f"{root}/{name}") for name in names}
    assert listed == signatures_of([*listed, f"{root}/none"])

    for name in names:
        storage_of("twin").write(f"twin/{name}", b"")
    for pattern in ["*", "**", "**/*.txt", "s*/*", "sub/**/e.*", "*/.c/*", ".*", "a [[]1].txt", "sub/b.txt", "*/"]:
        twins = filter(os.path.isfile, glob.glob(f"twin/{pattern}", recursive=True))
        expected = {path.replace("twin", root, 1) for path in twins}
        assert set(Listing(f"{root}/{pattern}")) == expected, pattern

    with open("local", "wb") as file:
        file.write(data := os.urandom(4_000_000))
    storage.put("local", f"{root}/new/big")
    assert not os.path.exists("local")
    storage.move([(f"{root}/new/big", f"{root}/a [1].txt"), (f"{root}/é?.txt", f"{root}/other/e")])
    if not os.fork():
        os._exit(storage.read(f"{root}/a [1].txt") != data)
    assert os.wait()[1] == 0
    with storage.open(f"{root}/a [1].txt") as file:
        assert file.seek(-8, os.SEEK_END) == len(data) - 8 and file.read() == data[-8:]
        assert file.seek(5) == 5 and file.read(2_000_000) == data[5:2_000_005]
    storage.remove([f"{root}/{name}" for name in names])
    assert list(storage.files_in(root, deep=True)) == ["other/e"]
    try:
        storage.read(f"{root}/a [1].txt")
    except FileNotFoundError as error:
        print(error)
"""


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_storage_lists_writes_moves_and_removes(place, request, tmp_path, monkeypatch):
    root = f"{request.getfixturevalue('s3').address}/data" if place == "s3" else "data"
    monkeypatch.setenv("ROOT", root)
    result = run_script(tmp_path, PROMISES)
    assert result.stdout == f"[Errno 2] No such file or directory: '{root}/a [1].txt'\n", result.stderr
