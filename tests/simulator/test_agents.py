from support.simulation import scores, simulate
from support.trials import lines

SOLO = 'policy = "solo"'


def test_with_the_same_luck_and_no_second_tries_no_arm_has_an_edge(tmp_path):
    arms = {
        "solo": SOLO,
        "supervisor": 'policy = "supervisor"',
        "team": 'policy = "team"\ncoders = 2\nwrite_tests = true\nfix_rounds = 0',
        "specialists": 'policy = "specialists"',
        "best": 'policy = "best_of_k"\nk = 1',
        "swarm": 'policy = "swarm"',
    }
    out = simulate(tmp_path, arms, tasks=5, simulation="skill = 0.25")

    assert set(scores(out, "solo")) == {0, 0.5, 1}
    assert {arm: scores(out, arm) for arm in arms} == dict.fromkeys(arms, scores(out, "solo"))
    assert {line["briefs"] for line in lines(out, "supervisor", "delegated") if "briefs" in line} == {2}


def test_a_requirement_lost_from_a_brief_is_missed_unless_the_task_is_shared(tmp_path):
    arms = {"split": 'policy = "split"', "shared": 'policy = "split"\nshare_task = true'}
    out = simulate(tmp_path, arms, parts=6, simulation="skill = 1.0\nbrief_loss = 0.5")

    brief = lines(out, "split", "asked")[1]["text"]
    kept = sum(f"`part_{number}_done`" in brief for number in range(1, 7))
    assert 0 < kept < 6
    assert (scores(out, "split"), scores(out, "shared")) == ([kept / 6], [1])


def test_a_sharp_reviewer_is_right_and_a_lax_one_approves_anything(tmp_path):
    arms = {"solo": SOLO, "team": 'policy = "team"\nfix_rounds = 0'}
    reviews = {}
    for skill in (0.0, 1.0):
        out = simulate(
            tmp_path / str(skill), arms, tasks=3, simulation=f"skill = 0.25\nreview_skill = {skill}"
        )
        reviews[skill] = [
            line["choice"] for line in lines(out, "team", "decided") if line["kind"] == "review"
        ]

    assert reviews[0.0] == ["approve"] * 3
    assert 0 < reviews[1.0].count("approve") == scores(out, "team").count(1) < 3
