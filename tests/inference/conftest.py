import pytest

import mixmatch_jax
from tests import photos


@pytest.fixture(scope="session")
def fitted(siglip, text_tower, tmp_path_factory):
    """A folder with a table of colours under other column names, and the model `fit` made of it."""
    folder = tmp_path_factory.mktemp("fitted")
    table = photos.color_table(folder)
    table.write_text(table.read_text().replace("sentence,image,label", "Title,Photo,Colour"))
    columns = {"sentence_column": "title", "image_column": "photo", "label_column": "colour"}
    mixmatch_jax.fit(table, folder / "model", extractor=siglip, text_towers=[text_tower], **columns)
    return folder
