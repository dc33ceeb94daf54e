# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  plan_id:
    description:
      - The id that a preview returned. If the current plan is another one, the module shows it and fails before any
        write. A blank value is an error.
      - The same task with the same id finishes an interrupted or stopped run, and changes nothing once that is done.
    type: str
    version_added: 0.2.0
  plan_file:
    description: The path of a file to which the module writes the preview as Markdown, in check mode too. If the plan
      is refused, the file has the errors.
    type: path
    version_added: 0.2.0
  log_file:
    description: The path of a file to which the module appends its progress events as JSON lines.
    type: path
"""
