"""Providers whose transport or image breaks a file operation."""

import dataclasses

from tests.kit.broken import Remote, breaks


class Rewriting(Remote):
    old = new = ""

    def run(self, request):
        command = request.command.replace(self.old, self.new)
        return super().run(dataclasses.replace(request, command=command))


@breaks("every_printable_ascii_character_works_in_names_and_content", "names(sb, sb.ls())")
class TakesTildeForEscape(Rewriting):
    old, new = "}~", "}\n"


@breaks("a_patch_adds_changes_moves_and_deletes_files", "sb.apply_patch(")
class TailCountsLines(Rewriting):
    old, new = "tail -c", "tail -n"


@breaks("exclude_means_the_same_in_both_directions", ".git/config")
class TarAlwaysRecurses(Rewriting):
    old, new = "--no-recursion", ""
