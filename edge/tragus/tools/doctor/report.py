"""The result of the checks."""

from dataclasses import dataclass, field


@dataclass
class Report:
    """Measurements as whole sentences in `notes`, and the fix for each problem in `faults`."""

    notes: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)

    def add_fault(self, problem: str, fix: str) -> None:
        self.faults[problem] = fix

    def __str__(self) -> str:
        fault_lines = [f"Problem: {problem}.\n    Fix: {fix}." for problem, fix in self.faults.items()]
        return "\n".join([*self.notes, *(fault_lines or ["No problem found."])])
