from jax_doctor.findings import Finding, merge
from jax_doctor.results import Result


def test_packages_to_install_are_stored_only_when_there_are_some():
    stored = {"name": "imports", "status": "fail", "summary": "", "packages": ["flax"], "fix": ""}
    assert Result.from_dict(stored).to_dict() == stored
    findings = [Finding("fail", "", ("flax",), missing=("rich>=11",)), Finding("fail", "", apt=("libgl1",))]
    result = merge(findings).to_result("imports")
    assert result.to_dict() == {**stored, "missing": ["rich>=11"], "apt": ["libgl1"]}
    assert Result.from_dict(result.to_dict()) == result
