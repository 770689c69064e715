import io
from collections import Counter

from rich.console import Console

from hf_tokenizers.data.job.report import Report, print_report


def show(report):
    console = Console(file=io.StringIO(), width=100)
    print_report(report, console)
    return console.file.getvalue()


def test_figures():
    lengths = Counter({4: 50, 5: 40, 17: 9, 32: 1})
    report = Report(output_rows=20, tokens=600, trained_tokens=150, lengths=lengths)
    report.packed_length = 32
    summary = report.to_dict()
    assert summary["length_percentiles"] == {"min": 4, "p50": 4, "p90": 5, "p99": 17, "max": 32}
    assert [tuple(each.values()) for each in summary["length_histogram"]] == [
        (3, 4, 50),
        (5, 8, 40),
        (9, 16, 0),
        (17, 32, 10),
    ]
    assert (summary["trained_share"], summary["packing_efficiency"]) == (0.25, 0.9375)
    assert "25.0%" in show(report) and "93.8%" in show(report)


def test_the_users_text_stays_text():
    name = "[/red]\x1b[2J:smile:.jsonl"
    report = Report(rejected_by_cause=Counter(bad=1), first_rejections={"bad": name}, out=name)
    assert show(report).count(r"[/red]\x1b[2J:smile:.jsonl") == 2
