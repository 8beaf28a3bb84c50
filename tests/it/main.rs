//! Tests of the built program. Each module is named for what it promises, and `support` runs the program.

mod accepted_changes_are_kept;
mod agents_are_told_of_stops;
mod commands_are_accounted_for;
mod commands_are_named_and_kept;
mod commands_belong_to_their_caller;
mod conversations_lose_nothing;
mod damage_is_repaired;
mod earlier_formats_open_whole;
mod everything_is_bounded;
mod keepers_record_true_endings;
mod layers;
mod logs_are_searched_and_followed;
mod mcp_tools_only_read;
mod project_files_are_safe;
mod promises_hold_through_faults;
mod reported_work_is_listed;
mod setup_is_reversible;
mod subcommands_act_on_work;
mod subcommands_outlast_their_server;
mod support;
mod terminals_take_input;
mod the_page_is_guarded;
mod the_proxy_is_transparent;
mod the_server_starts_safely;
mod work_status_is_current;
mod work_survives_crashes;
