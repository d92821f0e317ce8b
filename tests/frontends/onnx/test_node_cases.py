import pytest
from support import node_cases


def test_evaluated_cases_pass_or_are_refused():
    verdicts = node_cases.judge_evaluated(node_cases.cases())
    assert node_cases.regressions(verdicts) == {}
    listed = set(node_cases.PASSING.read_text().split())
    assert len(listed & verdicts.keys()) > 0.8 * len(verdicts)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_compiled_cases_pass_or_are_refused(part):
    cases = node_cases.cases()
    chosen = cases[part * len(cases) // 4 : (part + 1) * len(cases) // 4]
    assert node_cases.regressions(node_cases.judge_compiled(chosen)) == {}
