"""A pytest plugin that chooses which rules of the contract run on which target, and in what order.

Most rules test the core's own scripts, which are the same on every provider. A class marked
`every_rule` runs them all. Any other runs the rules that depend on the provider, and a seeded
sample of the rest that differs from target to target.
"""

import collections
import hashlib
import math

import pytest

PROVIDER_AREAS = {
    "abilities",
    "assumptions",
    "expiry",
    "lifecycle",
    "options",
    "privacy",
    "service",
    "sessions",
    "storage",
    "transport",
}
# In the other areas, the rules that reach a provider's own calls, limits or handling of processes.
PROVIDER_RULES = {
    "test_a_background_job_returns_at_once_and_lives_on",
    "test_a_command_outlasts_the_limit_for_one_call",
    "test_a_command_runs_as_the_given_user_or_not_at_all",
    "test_a_command_runs_once",
    "test_a_command_whose_reply_is_lost_runs_once",
    "test_a_failure_is_a_result_with_its_exit_code",
    "test_a_file_of_many_pieces_goes_both_ways",
    "test_a_hidden_variable_has_a_stand_in_and_its_value_stays_outside",
    "test_a_hidden_variable_that_cannot_be_honoured_is_refused",
    "test_a_mebibyte_of_random_bytes_comes_back",
    "test_a_setup_script_with_a_bom_and_crlf_runs_once",
    "test_a_stream_carries_any_bytes_and_no_standard_error",
    "test_a_terminal_has_a_size_echoes_and_takes_ctrl_c",
    "test_a_timeout_kills_the_command_and_its_children",
    "test_async_commands_give_the_same_results",
    "test_blocking_calls_work_inside_a_running_loop",
    "test_cancelling_kills_the_command",
    "test_closing_a_stream_ends_its_process",
    "test_commands_from_threads_overlap_and_keep_their_own_output",
    "test_every_printable_ascii_character_works_in_names_and_content",
    "test_input_arrives_exactly_and_once",
    "test_long_output_arrives_whole",
    "test_no_resident_outlives_a_killed_client",
    "test_run_gives_exact_bytes",
    "test_stdin_takes_any_bytes",
    "test_uploaded_files_belong_to_the_user_of_commands",
}
# In the providers' areas, the rules that test the core alone. Each costs a sandbox or a process.
CORE_RULES = {
    "test_a_closed_handle_raises_and_may_be_closed_again",
    "test_a_lease_excludes_other_machines_until_its_holder_dies",
    "test_a_pool_hands_out_each_sandbox_once_and_leaves_none",
    "test_an_error_or_ctrl_c_in_the_block_destroys_the_sandbox",
    "test_an_overlapping_lease_is_refused",
    "test_another_key_has_another_sandbox_until_its_end",
    "test_cancelling_an_async_block_destroys_the_sandbox",
    "test_reap_spares_a_bound_sandbox",
    "test_the_timeout_option_serves_calls_that_pass_none",
}
SAMPLED_SHARE = 0.04


def pytest_addoption(parser):
    parser.addoption(
        "--rules",
        choices=("marked", "sample", "all"),
        default="marked",
        help="The contract's rules to run: all where the class is marked every_rule and a sample "
        "elsewhere (the default), a sample everywhere, or all everywhere. "
        "Rules chosen with -k or by name always run.",
    )
    parser.addoption("--whole-area", action="append", default=[], help="Never sample this area.")
    parser.addoption("--rules-seed", default="0", help="Another seed gives another sample.")


def area_of(item):
    return getattr(getattr(item, "function", None), "area", None)


def depends_on_provider(rule, area):
    return rule in PROVIDER_RULES or (area in PROVIDER_AREAS and rule not in CORE_RULES)


def left_out(items, seed):
    """The rules beyond the sample, which has at least one from each area of each target."""
    candidates = collections.defaultdict(list)
    for item in items:
        if not depends_on_provider(item.originalname, area_of(item)):
            candidates[item.cls, area_of(item)].append(item)
    dropped = set()
    for rules in candidates.values():
        # A hash, not a shuffle, so that a new rule leaves the rest of the sample as it was.
        rules.sort(key=lambda item: hashlib.sha256(f"{seed} {item.nodeid}".encode()).digest())
        dropped.update(rules[math.ceil(len(rules) * SAMPLED_SHARE) :])
    return dropped


def is_sampled(item, config):
    mode = config.getoption("--rules")
    if not area_of(item) or mode == "all" or config.getoption("keyword"):
        return False
    if area_of(item) in config.getoption("--whole-area"):
        return False
    if any(argument.endswith((item.name, item.originalname)) for argument in config.args):
        return False
    return mode == "sample" or not item.get_closest_marker("every_rule")


def longest_first(items):
    """Contracts, then files with `long` tests, so that no worker starts one as the others end."""
    rank = collections.defaultdict(int)
    for item in items:
        if item.get_closest_marker("long"):
            rank[item.path] = max(rank[item.path], 1)
        if area_of(item):
            rank[item.path] = max(rank[item.path], 2)
    return sorted(items, key=lambda item: -rank[item.path])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    sampled = [item for item in items if is_sampled(item, config)]
    dropped = left_out(sampled, config.getoption("--rules-seed"))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = longest_first([item for item in items if item not in dropped])
