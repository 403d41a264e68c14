"""What tmctl shows of the service and of a job's past."""

import re

import pytest

SMALL = "--clauses", 20, "-T", 10, "-s", 3.9, "--epochs", 3, "--device", "cpu"


def test_status_and_metrics_count_the_same_jobs(tmd, tmctl, xor):
    tmctl("train", *xor.train, *SMALL)
    (status,) = tmctl("status").lines
    assert (status["pid"], status["succeeded"], status["devices"][0]["id"]) == (tmd.pid, 1, "cpu")
    assert "1 succeeded" in tmctl("status", json=False).stdout

    text = tmctl("metrics", json=False).stdout
    samples = dict(line.split(" ") for line in text.splitlines() if not line.startswith("#"))
    assert samples['tmd_jobs_ended_total{state="succeeded"}'] == "1"
    assert samples['tmd_device_ready{device="cpu"}'] == "1"
    typed = re.findall(r"^# TYPE (\w+) (?:counter|gauge)$", text, re.MULTILINE)
    assert sorted(typed) == sorted({name.partition("{")[0] for name in samples})
    assert len(tmctl("metrics").lines) == len(samples)


def test_doctor_tells_of_a_drain_and_how_it_ends(tmctl, xor):
    def findings():
        return {line["check"]: line for line in tmctl("doctor").events("check")}

    assert {"socket", "driver", "mps", "disk"} <= findings().keys()
    tmctl("drain")
    assert "tmctl resume" in findings()["daemon"]["advice"]
    tmctl("train", *xor.train, *SMALL, status=4)
    tmctl("resume")
    assert "daemon" not in findings()
    tmctl("train", *xor.train, *SMALL)


def test_doctor_says_what_to_do_once_the_daemon_has_been_shut_down(tmd, tmctl):
    tmctl("shutdown")
    assert tmd.process.wait() == 0
    (finding,) = tmctl("doctor", status=3).events("check")
    assert finding["verdict"] == "problem" and "systemctl start tmd" in finding["advice"]


def test_logs_hold_the_crash_record_and_rm_forgets_it(shared_tmctl, xor):
    result = shared_tmctl("train", *xor.train, *SMALL, "--seed", 77, "--inject", "illegal-address@2")
    text = shared_tmctl("logs", result.job, json=False).stdout
    (fault,) = shared_tmctl("logs", result.job).events("fault")
    for fact in rf"cause +{fault['cause']}", "seed +77", "--clauses=20", rf"data +{fault['inputs'][0]['handle']}":
        assert re.search(fact, text)
    assert text.endswith("succeeded\n")

    shared_tmctl("rm", result.job)
    assert shared_tmctl("logs", result.job, status=2).lines[-1]["error_code"] == "not-found"


@pytest.mark.parametrize("verb", ["watch", "wait", "cancel", "retry", "status"])
def test_a_job_that_never_was_is_bad_input(shared_tmctl, verb):
    assert "999999" in shared_tmctl(verb, 999999, status=2).stderr
