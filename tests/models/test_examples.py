"""The examples print what transformers computes."""

import io

import numpy as np
import pytest

from benchmarks.files import onnx_path

pytestmark = pytest.mark.models


def printed(capsys):
    return [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]


def test_sentences_are_ranked_by_meaning(capsys):
    from transformers import AutoModel, AutoTokenizer

    from examples import embed_sentences

    sentences = ["A cat naps.", "Stocks fell sharply on Monday morning.", "The kitten is asleep."]
    embed_sentences.main(*sentences)
    scores, order = zip(*printed(capsys), strict=True)

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, network = (x.from_pretrained(repository) for x in (AutoTokenizer, AutoModel))
    alone = [network(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in sentences]
    first, far, near = (vector.detach().numpy() / vector.norm().item() for vector in alone)
    assert order == (sentences[2], sentences[1])
    np.testing.assert_allclose(list(map(float, scores)), [near @ first, far @ first], atol=1e-3)


def test_a_picture_gets_the_same_labels(capsys, tmp_path):
    import torch
    from PIL import Image
    from transformers import AutoModelForImageClassification

    from examples import classify_image

    path = tmp_path / "fractal.png"
    Image.effect_mandelbrot((320, 240), (-2, -1.1, 0.9, 1.1), 60).save(path)
    classify_image.main(path)
    shares, labels = zip(*printed(capsys), strict=True)

    network = AutoModelForImageClassification.from_pretrained(classify_image.REPOSITORY).eval()
    best = network(torch.from_numpy(classify_image.read_pixels(path))).logits[0].softmax(0).topk(5)
    assert list(labels) == [network.config.id2label[n] for n in best.indices.tolist()]
    np.testing.assert_allclose(
        [float(x[:-1]) / 100 for x in shares], best.values.tolist(), atol=1e-3
    )


def test_a_chat_picks_the_same_tokens(capsys, monkeypatch):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from examples import generate_text

    questions = ["Name three primary colors.", "Which of them is the sky's?"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(questions)))
    monkeypatch.setattr(generate_text, "MOST_TOKENS", 20)
    generate_text.main(onnx_path("smollm2_cached"))

    tokenizer = AutoTokenizer.from_pretrained(generate_text.REPOSITORY)
    network = AutoModelForCausalLM.from_pretrained(generate_text.REPOSITORY, dtype=torch.float32)
    chat = [{"role": "system", "content": generate_text.SYSTEM}]
    for question in questions:
        chat.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        (tokens,) = network.generate(**prompt, max_new_tokens=20, do_sample=False)
        answer = tokenizer.decode(tokens[prompt.input_ids.shape[1] :], skip_special_tokens=True)
        assert len(answer.split()) > 3
        chat.append({"role": "assistant", "content": answer})
    assert capsys.readouterr().out == "".join(x["content"] + "\n" for x in chat[2::2])
