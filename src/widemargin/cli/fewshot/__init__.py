"""`widemargin fewshot`"""

from typer import Typer

from widemargin.cli.fewshot import classifier, learners
from widemargin.cli.help import Command, Group

app = Typer(
    cls=Group,
    help="Classify from a few examples, or train and compare few-shot learners.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

for command in (classifier.fit, classifier.predict, learners.train, learners.evaluate):
    app.command(cls=Command)(command)
