"""What Tracecat's rules would let pass in silence is said."""

from support.tracecat import action, gather, run, scatter, workflow


def test_a_scatter_over_null_is_logged_unless_it_is_meant(caplog):
    def gathered(collection):
        actions = scatter("s", collection), gather("g", "<<ACTIONS.s.result>>", "s")
        return run(workflow(*actions, returns="<<ACTIONS.g.result>>"))

    assert gathered("<<TRIGGER.itmes || []>>").value == []
    assert not caplog.text
    assert gathered("<<TRIGGER.itmes>>").value == []
    assert "the collection of `s` is null" in caplog.text


def test_paging_that_the_default_limit_cuts_is_logged(service, caplog):
    def pages(**limit):
        args = {"method": "POST", "url": f"{service.url}/echo", "payload": [*range(600)]}
        args |= {"stop_condition": "lambda page: False", "next_request": "lambda page: {}", "items_jsonpath": "$.*[*]"}
        return run(workflow(action("a", "core.http_paginate", args=args | limit), returns="<<ACTIONS.a.result>>")).value

    assert len(pages(limit=700)) == 700
    assert not caplog.text
    assert len(pages()) == 1000
    assert "paging stopped at 1,000" in caplog.text
