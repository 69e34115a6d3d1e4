"""`fanfold explain`."""

from __future__ import annotations

from typing import Any

import click

from fanfold.base.sources import read_source
from fanfold.cli.flow_options import config_option, input_options, loading_options, named_flow
from fanfold.cli.reveal import reveal_option
from fanfold.jobs.request import Request


@click.command("explain")
@click.argument("flow", type=click.Path(), required=False)
@config_option
@click.option("--python", "form", flag_value="python", help="Print the Python that the flow is compiled to.")
@click.option("--mermaid", "form", flag_value="mermaid", help="Print a Mermaid diagram of its steps.")
@input_options
@click.option("-o", "--output", metavar="PATH", help="Explain a run with this output.")
@loading_options
@reveal_option
def command(flow: str | None, config: str | None, form: str | None, **fields: Any) -> None:
    """Show a flow's steps, and how it will run."""
    from fanfold.tools import diagram, explaining
    from fanfold.tools.checking import plan_for_reading

    request = Request(flow=named_flow(flow, config, fields["overrides"]), **fields)
    plan, _ = plan_for_reading(request, read_source(request.flow))
    forms = {"python": explaining.as_python, "mermaid": diagram.as_mermaid}
    click.echo(forms[form](plan) if form else explaining.as_text(plan, request))
