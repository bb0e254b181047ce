from distill.study.planning.inputs import text_files


def test_every_text_file_under_a_folder_is_read_but_the_hidden_ones(tmp_path):
    wanted = ["B.TXT", "a.txt", "ward/2024/c.txt.gz", "ward.txt/d.txt"]
    for name in [*wanted, "._a.txt", ".ipynb_checkpoints/a.txt", "scan.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert text_files(tmp_path) == [tmp_path / name for name in wanted]
