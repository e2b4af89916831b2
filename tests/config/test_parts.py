"""Parts that are named in text, with literal arguments."""

import pytest

from distjax import ConfigError, configure
from distjax.cli.parsing import Parser, add_settings, given_settings
from distjax.config.parts import load_part
from distjax.config.values import from_json, own_parts, to_json


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("mine:Spread(weight=.3)", "mine:Spread(weight=0.3)"),
        (' mine:Spread ( b = "x, y", a=[1,-2] ) ', "mine:Spread(a=[1, -2], b='x, y')"),
        ("mine:f(1e-3, {'a': (None, True)})", "mine:f(0.001, {'a': (None, True)})"),
        ("mine:f(limit=1e999)", "mine:f(limit=1e309)"),
        ("mine:make()", "mine:make()"),
    ],
)
def test_equal_calls_are_recorded_in_one_spelling(typed, recorded):
    config = configure("dqn", {"head.loss": typed})
    assert config.head.loss == recorded
    assert from_json(to_json(config)) == config


@pytest.mark.parametrize(
    "typed",
    [
        "CQL(weight=4e+0) + mine:A(sizes=(1, 2), name='a+b')",
        "cql(weight=4.), mine:A(name='a+b', sizes=(1,2))",
        ["cql(weight=4.0)", "mine:A(sizes=(1, 2), name='a+b')"],
    ],
)
def test_terms_are_a_sum_or_a_list(typed):
    terms = configure("qr-dqn", {"objective.terms": typed}).objective.terms
    assert terms == ("cql(weight=4.0)", "mine:A(name='a+b', sizes=(1, 2))")


def test_a_repeated_flag_adds_a_term_and_none_takes_all_away():
    add_settings(parser := Parser())
    parsed = parser.parse_args(["--objective.terms", "cql", "--objective.terms", "mine:A"])
    config = configure("dqn", given_settings(parsed))
    assert (config.objective.terms, own_parts(config)) == (("cql", "mine:A"), ["objective.terms"])
    assert configure("cql", {"objective.terms": "none"}).objective.terms == ()


@pytest.mark.parametrize(
    "arguments",
    ["(open('made', 'w'))", "(x=y)", "(**{})", "(a=1, a=2)", "(1)(2)", "(1).b", "(", "(x=“a”)"],
)
def test_nothing_but_literals_is_read_and_nothing_runs(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="must be Python literals"):
        configure("dqn", {"head.loss": f"mine:f{arguments}"})
    assert not list(tmp_path.iterdir())


def test_a_class_or_a_factory_is_called_and_a_loss_is_bound():
    assert load_part("tests.toys:Torso(width=3)").width == 3
    assert hasattr(load_part("optax:adamw(1e-3, weight_decay=0.1)"), "update")
    assert load_part("tests.toys:scaled_loss(scale=2)").keywords == {"scale": 2}


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("tests.toys:Spread(wieght=1)", "unexpected keyword argument 'wieght'"),
        ("tests.toys:scaled_loss(2)", "by name"),
        ("boltzmann(temperature=0)", "temperature takes a number from"),
        ("boltzmann(temperature='hot')", "not 'hot'"),
    ],
)
def test_bad_arguments_are_named(part, message):
    with pytest.raises(ConfigError, match=message):
        load_part(part)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("dqn", {"head.kind": "quantile(atoms=5)"}, "takes no arguments"),
        ("dqn", {"objective.terms": "cgl"}, "did you mean cql"),
        ("dqn", {"objective.td_weight": 0}, "nothing to learn from"),
        ("dqn", {"policy.explorer": "thompson"}, "scalar head has none"),
        ("qr-dqn-dltv", {"policy.explorer": "boltzmann"}, "set --policy.dltv 0"),
        ("dqn", {"replay.by_rank": True}, "no effect without --replay.priority"),
        ("dqn", {"env": "none"}, "needs --data"),
        ("dqn", {"data": "nowhere"}, "no run folder and no local Minari"),
    ],
)
def test_mixes_without_a_meaning_are_refused(recipe, settings, message):
    with pytest.raises(ConfigError, match=message):
        configure(recipe, settings)


@pytest.mark.parametrize("env", ["Pong", "CartPole-v1"])
def test_an_explorer_takes_the_place_of_epsilon_unless_both_are_asked_for(env):
    settings = {"policy.explorer": "boltzmann", "env": env}
    assert configure("dqn", settings).policy.epsilon == 0
    assert configure("dqn", settings | {"policy.epsilon": 0.2}).policy.epsilon == 0.2
