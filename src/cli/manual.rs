//! `man`: one manual page with every subcommand, made from the command line's definition.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;

pub fn write(program: Command, out: &mut impl Write) -> io::Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let page = Man::new(program.clone()).source(concat!("backroom ", env!("CARGO_PKG_VERSION")));
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    writeln!(out, ".SH SUBCOMMANDS")?;
    for subcommand in program.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        writeln!(out, ".SS {}", subcommand.get_name())?;
        let page = Man::new(subcommand.clone());
        let mut sections = Vec::new();
        page.render_synopsis_section(&mut sections)?;
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        if subcommand.get_after_help().is_some() {
            page.render_extra_section(&mut sections)?;
        }
        // Under a subcommand's heading, these sections are paragraphs.
        for line in String::from_utf8_lossy(&sections).lines() {
            writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    Ok(())
}
