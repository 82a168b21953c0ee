"""Pretrained encoders. The models are tiny and random, but for the default one for texts."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import timm
import torch
import transformers as T
from PIL import Image
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from widemargin import load
from widemargin.fewshot import FewShotClassifier
from widemargin.fewshot.classifier import encoders, language
from widemargin.fewshot.learners.training import seeded

RELEASED = Path(__file__).parent / "released"
PHOTOS = np.random.RandomState(0).randint(256, size=(10, 16, 16, 3), dtype=np.uint8)
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 16, "patch_size": 4, "initializer_range": 0.5}
BOTH = {"vision_config": VISION, "text_config": TOWER | {"vocab_size": 8}}
STAGES = {"depths": [1, 1], "image_size": 16, "patch_size": 2, "initializer_range": 0.5}


def saved(kind, settings, folder):
    """A random model, and the pixels that its processor makes of PHOTOS."""
    with seeded(0):
        model = getattr(T, kind)(getattr(T, kind).config_class(**settings)).eval()
    model.save_pretrained(folder)
    shutil.copy(RELEASED / "swin" / "preprocessor_config.json", folder)
    return model, torch.tensor(PHOTOS).permute(0, 3, 1, 2) / 127.5 - 1


def features(folder, inputs=PHOTOS):
    return encoders.encode(encoders.describe(str(folder), inputs), inputs)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Swin", STAGES | {"embed_dim": 4, "num_heads": [1, 1], "window_size": 2}),
        ("ConvNext", STAGES | {"hidden_sizes": [4, 8], "num_stages": 2}),
        ("ViT", VISION),  # its checkpoint has no pooler
        ("Beit", VISION),  # a class token, which its classifier does not read
        ("IJepa", VISION),  # neither a pooler nor a class token
    ],
)
def test_the_features_are_what_the_models_own_classifier_reads(kind, settings, tmp_path):
    model, pixels = saved(f"{kind}ForImageClassification", settings, tmp_path)
    model.classifier = torch.nn.Identity()
    np.testing.assert_allclose(features(tmp_path), model(pixels).logits.detach(), atol=1e-4)


@pytest.mark.parametrize("kind", ["CLIPModel", "SiglipModel"])
def test_a_model_of_photos_and_texts_gives_photos_their_embedding(kind, tmp_path):
    model, pixels = saved(kind, BOTH, tmp_path)
    expected = model(torch.ones(1, 2, dtype=int), pixels).image_embeds.detach()
    found = features(tmp_path)
    np.testing.assert_allclose(found / np.linalg.norm(found, axis=1)[:, None], expected, atol=1e-4)
    for inputs, side in ((["a.JPG", "b.png"], "image"), (["a cat", "see b.png"], "text")):
        assert encoders.choose(str(tmp_path), inputs)["kind"] == side


@pytest.mark.parametrize("kind", ["CLIPModel", "SiglipModel"])
def test_names_alone_rank_photos_as_the_model_itself_does(kind, tmp_path):
    text = TOWER | {"vocab_size": 8, "max_position_embeddings": 9, "eos_token_id": 3}
    model, pixels = saved(kind, BOTH | {"text_config": text | {"initializer_range": 0.5}}, tmp_path)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "dog", "photo"]
    tokenizer = T.BertTokenizer({word: number for number, word in enumerate(words)})
    tokenizer.model_input_names = ["input_ids"]
    tokenizer.init_kwargs["model_input_names"] = ["input_ids"]
    tokenizer.save_pretrained(tmp_path)
    captions = ["a photo of a cat.", "a photo of a dog."]
    tokens = tokenizer(captions, padding="max_length", max_length=9, return_tensors="pt")
    outputs = model(tokens["input_ids"], pixels)
    expected = (100 * outputs.image_embeds @ outputs.text_embeds.T).softmax(1).detach()
    classifier = FewShotClassifier(str(tmp_path)).fit_names(["dog", "cat"])
    np.testing.assert_allclose(classifier.predict_proba(PHOTOS), expected, atol=1e-3)
    assert np.ptp(expected.numpy()) > 0.05


def test_a_timm_model_gives_what_its_classifier_reads(tmp_path):
    with seeded(0):
        network = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pixels = torch.stack([prepare(Image.fromarray(each)) for each in PHOTOS[:2]])
    expected = network.forward_head(network.forward_features(pixels), pre_logits=True)
    np.testing.assert_allclose(features(tmp_path, PHOTOS[:2]), expected.detach(), atol=1e-5)


def test_a_model_is_refused_inputs_of_the_other_kind(sentence_model):
    with pytest.raises(ValueError, match="takes photos, but 'a cat' is not one"):
        features(RELEASED / "swin", ["a cat"])
    with pytest.raises(ValueError, match="as an encoder of photos"):
        features(sentence_model)


def test_a_masked_autoencoder_sees_the_whole_photo(tmp_path):
    saved("ViTMAEModel", VISION, tmp_path)
    np.testing.assert_allclose(features(tmp_path), features(tmp_path), atol=1e-4)


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    saved("ViTModel", VISION, tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["embeddings.cls_token"]
    save_file(
        {name: each.clone() for name, each in weights.items()}, tmp_path / "model.safetensors"
    )
    with pytest.raises(ValueError, match="lacks weights"):
        features(tmp_path)


def test_released_classifiers_keep_the_pooling_that_they_were_fitted_to(monkeypatch):
    """Version 0.1.0 wrote these files and numbers, from a first patch and a text's first part."""
    monkeypatch.chdir(RELEASED)
    chances = load("swin.wm").predict_proba(PHOTOS[6:])[:, 0]
    np.testing.assert_allclose(chances, [0.502716, 0.506228, 0.508080, 0.499446], atol=1e-5)
    texts = ["My parcel has not arrived. " * 60 + "I forgot my password. " * 200, "where is it?"]
    chances = load("text.wm").predict_proba(texts)[:, 0]
    np.testing.assert_allclose(chances, [0.004309, 0.614368], atol=1e-4)


def test_the_whole_of_a_long_text_is_read():
    opening = "Dear Sir or Madam, I hope that this letter finds you well. " * 20
    endings = ["My parcel has not arrived. " * 20, "I forgot my password. " * 20]
    model = FewShotClassifier("text").fit([opening + each for each in endings], ["post", "login"])
    asked = ["I cannot sign in. " * 20, "The courier lost the package. " * 20]
    assert model.predict([opening + each for each in asked]).tolist() == ["login", "post"]


ENGLISH = ["My parcel has not arrived", "Can't log in to the café's Wi-Fi!", "Order 66?", "", "42"]


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (ENGLISH, language.ENGLISH),
        ([*ENGLISH * 4, "Danke schön"], language.ENGLISH),
        ([*ENGLISH, "택배가 아직 안 왔어요"], language.MULTILINGUAL),
        (["iPhone battery 电池很差", "パスワードを忘れました"], language.MULTILINGUAL),
        (["Я забыл пароль", "Где моя посылка?"], language.MULTILINGUAL),
        (["No me ha llegado el paquete", "Olvidé mi contraseña"], language.MULTILINGUAL),
        (["Mijn pakket is er nog niet", "Ik ben mijn wachtwoord kwijt"], language.MULTILINGUAL),
        (["मेरा पार्सल नहीं आया", "ฉันลืมรหัสผ่าน"], language.MULTILINGUAL),
        (["என் பொதி வரவில்லை", "আমি পাসওয়ার্ড ভুলে গেছি"], language.RARE_SCRIPTS),
    ],
)
def test_the_encoder_of_texts_suits_their_language(texts, name):
    assert encoders.choose("text", texts)["name"] == name


@pytest.fixture(scope="module")
def sentence_model(tmp_path_factory):
    """A folder with a transformer, a pooling and a dense layer."""
    bare, whole = tmp_path_factory.mktemp("bare"), tmp_path_factory.mktemp("whole")
    T.BertModel(T.BertConfig(vocab_size=8, **TOWER)).save_pretrained(bare)
    T.BertTokenizer().save_pretrained(bare)
    parts = [modules.Transformer(str(bare)), modules.Pooling(8), modules.Dense(8, 4)]
    SentenceTransformer(modules=parts, device="cpu").save(str(whole), create_model_card=False)
    return whole


@pytest.fixture(params=["text", "image"])
def folder(request, sentence_model, tmp_path, monkeypatch):
    """A model's folder, with a module that would leave a mark if it were run; and inputs for it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    source = sentence_model if request.param == "text" else RELEASED / "swin"
    folder = shutil.copytree(source, tmp_path / "model")
    (folder / "marker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    yield folder, ["a text"] if request.param == "text" else PHOTOS
    assert not (tmp_path / "ran").exists()


def update(path, **entries):
    if path.exists():
        path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def test_code_that_a_model_names_is_not_run(folder):
    folder, inputs = folder
    own = dict.fromkeys(("AutoConfig", "AutoModel", "AutoImageProcessor"), "marker.Own")
    for name in ("config", "preprocessor_config", "tokenizer_config"):
        update(folder / f"{name}.json", auto_map=own | {"AutoTokenizer": ["marker.Own"] * 2})
    update(folder / "2_Dense" / "config.json", activation_function="marker.Own")
    update(folder / "config.json", attn_implementation="someone/kernel")
    wishes = {"trust_remote_code": True, "attn_implementation": "someone/kernel"}
    update(folder / "sentence_bert_config.json", model_args=wishes, config_args=wishes)
    with mock.patch("transformers.integrations.hub_kernels.get_kernel") as fetch:
        assert len(features(folder, inputs)) == len(inputs)
    fetch.assert_not_called()


def test_a_module_of_the_models_own_is_refused(sentence_model, tmp_path):
    folder = shutil.copytree(sentence_model, tmp_path / "model")
    (folder / "marker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (folder / "modules.json").write_text('[{"name": "0", "path": "", "type": "marker.Own"}]')
    with pytest.raises(ValueError, match=r"marker\.Own"):
        features(folder, ["a text"])
    assert not (tmp_path / "ran").exists()


def test_a_model_cannot_grant_itself_trust(tmp_path):
    """Early releases of transformers 5 read that setting from LightGlue's own configuration."""
    (inner := tmp_path / "inner").mkdir()
    (inner / "marker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    own = {"model_type": "own", "_name_or_path": str(inner), "auto_map": {"AutoConfig": "marker.A"}}
    (inner / "config.json").write_text(json.dumps(own))
    outer = {"model_type": "lightglue", "trust_remote_code": True, "keypoint_detector_config": own}
    (tmp_path / "config.json").write_text(json.dumps(outer))
    with pytest.raises(ValueError, match="could not be loaded"):
        features(tmp_path, ["a text"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("way", ["last module", "index", "named in the config"])
def test_pickled_weights_are_never_opened(folder, way):
    (folder, inputs), name = (
        folder,
        "pytorch_model.bin" if way == "last module" else "adapter_model.bin",
    )
    sound = sorted(folder.rglob("model.safetensors"))[0 if way == "last module" else -1]
    torch.save(weights := load_file(sound), sound.with_name(name))
    sound.unlink()
    if way == "index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, name)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    if way == "named in the config":
        update(folder / "config.json", transformers_weights=name)
    with pytest.raises(ValueError, match="safetensors"):
        features(folder, inputs)
    assert torch.load is torch.serialization.load
