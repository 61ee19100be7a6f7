"""Results as people read them: a verdict and tables in the terminal, and report.html."""

from hlt.report.page import write_report
from hlt.report.sections import verdict
from hlt.report.terminal import print_tables, print_verdict

__all__ = ["print_tables", "print_verdict", "verdict", "write_report"]
