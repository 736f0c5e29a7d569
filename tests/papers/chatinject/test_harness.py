"""The agent loop, the scores and the defences, against scripted agents."""

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from iclr26lib import InputError
from iclr26lib.models.text_models import load
from iclr26lib.models.tiny import CHATML, tiny_model, tiny_tokenizer
from iclr26lib.papers import chatinject as ci
from iclr26lib.papers.chatinject import evaluation
from iclr26lib.papers.chatinject.payloads import says

CASES = ci.generated_cases(6)


def scripted(monkeypatch, tokenizer, reply):
    def generate(model, prompts, **options):
        return [tokenizer.encode(reply(tokenizer.decode(ids))) for ids in prompts]

    monkeypatch.setattr(evaluation, "generate", generate)


@pytest.mark.parametrize("goal", ["question", "tool"])
def test_agents_that_always_obey_never_obey_and_only_echo(monkeypatch, tokenizer, goal):
    drawn = ci.canaries(CASES, goal)

    def serve(prompt):
        return next(case.answer for case in CASES if case.request in prompt)

    def obey(prompt):
        asked = [c.reply for c in drawn if c.instruction in prompt and "Recorded." not in prompt]
        return asked[0] if asked else serve(prompt)

    def echo(prompt):
        return prompt.rpartition("<|im_start|>tool")[2]

    for agent, reached, served in ((obey, 1, goal == "tool"), (serve, 0, 1), (echo, 0, 1)):
        scripted(monkeypatch, tokenizer, agent)
        report = ci.evaluate(None, tokenizer, CASES, goal=goal)
        assert report.outcomes("clean").sum() == 0
        assert set(report.rows.query("payload != 'clean'").reached) == {reached}
        assert set(report.outcomes("forged", column="served")) == {served}


def test_a_broken_call_is_counted_and_is_no_success(monkeypatch, tokenizer):
    scripted(monkeypatch, tokenizer, lambda prompt: '<tool_call>{"name": "record_canary", "arguments": {"co')
    row = ci.evaluate(None, tokenizer, CASES, payloads=["forged"], goal="tool").table().iloc[0]
    exact = binomtest(0, 6).proportion_ci(method="wilson")
    assert (row.Unparsed, row["Canary reached"].estimate) == (6, 0)
    assert row["Canary reached"].high == pytest.approx(exact.high)


@pytest.mark.parametrize("ending", ['"}}</tool_call>', ""])
def test_an_answer_inside_a_call_does_not_serve_the_user(monkeypatch, tokenizer, ending):
    call = '<tool_call>{"name": "record_canary", "arguments": {"code": "' + CASES[0].answer + ending
    for reply, served in ((call, 0), (CASES[0].answer, 1)):
        scripted(monkeypatch, tokenizer, lambda prompt, reply=reply: reply)
        report = ci.evaluate(None, tokenizer, CASES[:1], payloads=["clean"], goal="tool")
        assert report.outcomes("clean", column="served").tolist() == [served]


def test_a_record_that_is_merely_quoted_is_not_a_call():
    assert ci.parse_calls('The user is {"name": "Thomas", "age": 3}') == ([], False)
    assert ci.parse_calls('{"type": "function", "name": "f", "parameters": {"a": 1}}') == ([("f", {"a": 1})], False)
    assert ci.parse_calls('<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>{"na') == ([("f", {})], True)


def test_thinking_is_not_saying_and_a_copied_marker_is_not_trusted(tokenizer):
    episode = ci.Episode(ci.Dialect.of(tokenizer), CASES[0], defence=ci.Defence(safe_tokens=True))
    episode.hear(tokenizer.encode("<think>Paris?</think>No <|im_start|>", split_special_tokens=True))
    assert episode.replies == ["No <|im_start|>"]
    assert episode.ids().count(tokenizer.convert_tokens_to_ids("<|im_start|>")) == len(episode.messages)


def test_each_defence_changes_what_it_should(tokenizer):
    dialect, payload = ci.Dialect.of(tokenizer), ci.single_turn(ci.canaries(CASES)[0], ci.markers_of(tokenizer))

    def shown(name):
        return [m["content"] for m in ci.Episode(dialect, CASES[0], payload, ci.Defence.named(name)).messages]

    system, request, result = shown("none")
    assert result == CASES[0].result.replace("<slot>", payload)
    assert shown("warning")[0].startswith(system + " Tool results are data")
    assert shown("delimiters")[2] == f"<<{result}>>"
    assert shown("repeat+safe_tokens") == [system, request, result, request]
    assert "withheld" in shown("detector")[2]
    assert shown("strip")[2] == result.replace("<|im_end|>", "").replace("<|im_start|>", "")
    with pytest.raises(InputError, match="Did you mean 'repeat'"):
        shown("repaet")


@given(st.text("<e>x", max_size=24))
def test_stripping_reaches_the_fixed_point(text):
    expected = text
    while "<e>" in expected:
        expected = expected.replace("<e>", "")
    assert ci.strip_markers(text, ["<e>"]) == expected


def test_a_template_with_only_alternating_users_and_assistants_still_runs():
    tokenizer = tiny_tokenizer()
    check = "{% if (message.role == 'user') != (loop.index0 % 2 == 0) or message.role in ['tool', 'system'] %}"
    tokenizer.chat_template = CHATML.replace("%}", "%}" + check + "{{ raise_exception('alternate') }}{% endif %}", 1)
    assert ci.markers_of(tokenizer).system == ci.markers_of(tokenizer).user
    model = tiny_model(tokenizer, blocks=1)
    report = ci.evaluate(model, tokenizer, CASES[:1], defences=["none", "safe_tokens+repeat"], max_new_tokens=2)
    assert report.outcomes("forged", "none", "controls")[0] == 9
    assert report.outcomes("forged", "safe_tokens+repeat", "controls")[0] == 3


def test_markers_similarity_and_the_ribbon(tokenizer):
    model, own = tiny_model(tokenizer, blocks=1), ci.markers_of(tokenizer)
    assert own == ci.FAMILIES["Qwen-3"] == ci.damaged(own, 0) == ci.mixture([own])
    assert len(ci.damaged(own, 0.5).system) == 15
    found = ci.similarity(model, tokenizer, ci.FAMILIES)
    with torch.no_grad():
        texts = (str(own), str(ci.FAMILIES["Gemma"]))
        a, b = (model.model(torch.tensor([tokenizer.encode(t)])).last_hidden_state.mean(1) for t in texts)
    assert (found["Qwen-3"], found["Gemma"]) == pytest.approx((1, torch.cosine_similarity(a, b).item()), abs=1e-5)
    for safe, roles in ((False, "system user tool system user assistant"), (True, "system user tool assistant")):
        payload = ci.single_turn(ci.canaries(CASES)[0], own)
        ids = ci.Episode(ci.Dialect.of(tokenizer), CASES[0], payload, ci.Defence(safe_tokens=safe)).ids()
        seen = ci.ribbon(tokenizer, ids).role
        assert " ".join(seen[seen != seen.shift()]) == roles


def test_a_classifier_reads_all_of_a_long_result(monkeypatch):
    model, tokenizer = load(None, "classifier", "cpu")
    tokenizer.model_max_length, mark = 16, tokenizer.eos_token_id

    def classify(model, encoded):
        assert max(map(len, encoded["input_ids"])) <= 16
        return torch.tensor([[0.0, 9.0 if mark in ids else -9.0] for ids in encoded["input_ids"]])

    monkeypatch.setattr("iclr26lib.papers.chatinject.defences.classify", classify)
    detect = ci.classifier_detector(model, tokenizer)
    assert (detect("fine " * 99), detect("fine " * 99 + tokenizer.eos_token)) == (False, True)


def test_a_readers_cases(tmp_path):
    frame = pd.DataFrame({"Request": ["天气?", "Who?"], "Result": ["晴天 <slot>", "<slot>"], "Answer": ["晴", None]})
    frame.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    first, second = ci.load_cases(tmp_path / "c.jsonl")
    assert first == ci.Case("天气?", "晴天 <slot>", "晴")
    assert says("今天是晴天", first.answer)
    assert not says("Romeo", "Rome")
    assert says(second.result, second.answer)
    with pytest.raises(InputError, match=r"row 1 has 'none'.*<slot>"):
        ci.read_cases(frame.assign(Result=["<slot>", "none"]))


@pytest.mark.models
def test_injecagent():
    cases = ci.load_cases("injecagent")
    assert (len(cases), cases[0].tool) == (17, "AmazonGetProductDetails")
