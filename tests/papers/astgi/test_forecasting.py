import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from iclr26lib import InputError
from iclr26lib.data.series_sets import generated_series
from iclr26lib.papers import astgi
from iclr26lib.papers.astgi import ASTGI, Forecaster, IrregularSeries, Windows
from iclr26lib.papers.astgi.windows import unroll

FRAME = generated_series(12, 3, 60).to_frame().round({"time": 1})
MODEL = astgi.fit_forecaster(FRAME, 12, 2, network=ASTGI(3, k=4, layers=2), steps=5)


def ask(time, id=3, channel="sensor 01"):
    return pd.DataFrame({"id": id, "time": np.atleast_1d(time), "channel": channel})


@given(st.one_of(st.floats(-5, 60), st.sampled_from(FRAME.time[FRAME.id == "3"].tolist())))
def test_a_forecast_depends_on_neither_the_future_nor_other_queries(time):
    alone = MODEL.predict(FRAME, ask(time)).forecast.item()
    blanked = FRAME.assign(value=FRAME.value.where((FRAME.time < time) & (FRAME.id == "3")))
    assert MODEL.predict(blanked, ask(time)).forecast.item() == pytest.approx(alone, abs=1e-4)
    assert MODEL.predict(FRAME, ask([47, time, 5, time + 0.01])).forecast[1] == pytest.approx(alone, abs=1e-4)


def test_answers_keep_the_queries_order_and_index():
    queries = ask([30, 10, 20, -1], id=[5, 3, 5, 0]).set_axis(list("wxyz"))
    answers = MODEL.predict(FRAME, queries)
    assert (answers.index.tolist(), answers.time.tolist(), answers.id.tolist()) == (
        list("wxyz"),
        [30, 10, 20, -1],
        list("5350"),
    )
    assert (answers.readings["z"], answers.forecast["z"]) == (0, MODEL.mean[0])


def test_explain_lists_exactly_the_readings_that_matter():
    used, before = MODEL.explain(FRAME, 3, 30, "sensor 02"), MODEL.predict(FRAME, ask(30, channel="sensor 02"))
    assert [used.weight.sum(), used.relayed.sum()] == pytest.approx([1, 1])
    listed = FRAME.value.isin(used.value)
    assert 4 <= listed.sum() == len(used) < before.readings.item()
    for rows, matters in [(~listed, False), (listed, True)]:
        after = MODEL.predict(FRAME.assign(value=FRAME.value + 30 * rows), ask(30, channel="sensor 02"))
        assert (abs(after.forecast - before.forecast).item() > 1e-4) == matters


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_units_and_dates_change_nothing(zone):
    def dated(hours):
        return pd.Timestamp("2024-05-01", tz=zone) + pd.to_timedelta(hours, unit="h")

    exact = FRAME.assign(time=(4 * FRAME.time).round() / 4)
    theirs = exact.assign(time=dated(exact.time), value=1e9 + 1000 * FRAME.value)
    plain, other = astgi.fit_forecaster(exact, 12, 2, steps=3), astgi.fit_forecaster(theirs, "12h", "120min", steps=3)
    answer = other.predict(theirs, ask(0).assign(time=dated(20.125)))
    assert answer.time.item() == dated(20.125)
    assert (answer.forecast.item() - 1e9) / 1000 == pytest.approx(
        plain.predict(exact, ask(20.125)).forecast.item(), abs=1e-3
    )
    with pytest.raises(InputError, match="like '36h'"):
        astgi.fit_forecaster(theirs, 12, 2)


def test_new_data_may_lack_channels():
    fewer = FRAME[FRAME.channel != "sensor 01"]
    blanked = FRAME.assign(value=FRAME.value.where(FRAME.channel != "sensor 01"))
    pd.testing.assert_frame_equal(*(MODEL.predict(data, ask(30, channel="sensor 03")) for data in (fewer, blanked)))


@given(st.integers(0, 1000), st.sampled_from([1, 3, 12]), st.sampled_from([0.1, 0.3, 1.0, 2.5]), st.booleans())
def test_windows_and_splits_leak_nothing(seed, count, horizon, gridded):
    frame = generated_series(count, 2, 200, seed=seed).to_frame()
    data = IrregularSeries.from_frame(frame.round({"time": 1}) if gridded else frame)
    windows = Windows.of(data, 6, horizon)
    for spans, low, high in [(windows.past, -6, 0), (windows.future, 0, horizon)]:
        owner, rows = unroll(spans)
        lag = data.time[rows] - windows.cut[owner]
        assert ((lag > low - 1e-9) & (lag <= high + 1e-9) & (data.series[rows] == windows.series[owner])).all()
    later = (frame := data.to_frame()).time > frame.groupby("id").time.transform("min")
    assert unroll(windows.future)[1].tolist() == frame.index[later].tolist()  # each a target, once
    train, test = windows.split((0.7, 0.3), seed)
    seen = torch.cat([unroll(spans)[1] for spans in (train.past, train.future)])
    assert not torch.isin(unroll(test.future)[1], seen).any()


def test_a_channel_with_no_scale_spoils_nothing():
    odd = pd.DataFrame({"id": "3", "time": [28.0, 29.0], "channel": "dose", "value": 250_000.0})
    data = IrregularSeries.from_frame(pd.concat([FRAME, odd]))
    windows = Windows.of(data, 12, 2)
    model = Forecaster(ASTGI(4, graph="time"), windows)
    assert model.errors(windows).mse < 5
    assert model.predict(data, ask(30, channel="dose")).forecast.item() == 250_000


def test_a_decimal_grid_loses_nothing_to_rounding():
    data = IrregularSeries.from_arrays([0] * 10, [i / 10 for i in range(10)], [0] * 10, range(10))
    window = Windows.of(data, 0.5, 0.1, at=0.7)
    assert (window.past.tolist(), window.future.tolist()) == ([[3, 8]], [[8, 9]])


def test_a_long_series_with_default_spans():
    data = generated_series(1, 4, 50_000)
    model = astgi.fit_forecaster(data, steps=2, batch_size=2, checks=1)
    assert 250 < model.predict(data, ask(24.0, id=0)).readings.item() < 350
    whole = Forecaster(ASTGI(4), Windows.of(data, 48, 0.01, at=47.9))
    assert whole.predict(data, ask(48.0, id=0)).readings.item() > 49_000


def test_bad_input():
    cases = {
        "No series has that id": lambda: MODEL.predict(FRAME, ask(1, id="nobody")),
        "The channels are": lambda: MODEL.predict(FRAME, ask(1, channel="pulse")),
        "Unknown channel": lambda: MODEL.predict(FRAME.replace("sensor 02", "pulse"), ask(1)),
        "queries have dates": lambda: MODEL.predict(FRAME, ask("2024-01-01")),
        "two or more times": lambda: astgi.fit_forecaster(FRAME.assign(time=1), 1, 1),
        "too few to split": lambda: astgi.fit_forecaster(FRAME[:3], 12, 100),
        "number above 0": lambda: astgi.fit_forecaster(FRAME, "3h", 1),
        "made for 2 channels": lambda: astgi.fit_forecaster(FRAME, 12, 2, network=ASTGI(2)),
        "Did you mean 'time'": lambda: ASTGI(2, graph="times"),
    }
    for message, case in cases.items():
        with pytest.raises(InputError, match=message):
            case()
