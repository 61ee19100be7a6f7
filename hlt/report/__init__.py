"""Results as people read them: a verdict and tables in the terminal, and report.html."""

from hlt.report.page import write_report
from hlt.report.sections import gather
from hlt.report.terminal import print_report

__all__ = ["gather", "print_report", "write_report"]
