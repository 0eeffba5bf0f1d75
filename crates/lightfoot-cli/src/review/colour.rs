//! The colours of `diff`, which are git's, and the choice of whether to use them.

use anstyle::{AnsiColor, Style};

pub const ADDED: Style = AnsiColor::Green.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const CHANGED: Style = AnsiColor::Yellow.on_default();
pub const POSITION: Style = AnsiColor::Cyan.on_default();
pub const HEADING: Style = Style::new().bold();
pub const ALARM: Style = REMOVED.bold();
pub const PLAIN: Style = Style::new();

#[derive(Clone, Copy, Default)]
pub struct Colours(bool);

impl Colours {
    /// Decides whether standard output gets colours.
    pub fn new(choice: clap::ColorChoice) -> Colours {
        Colours(match choice {
            clap::ColorChoice::Auto => {
                anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
            }
            choice => choice == clap::ColorChoice::Always,
        })
    }

    /// Returns `style`, or no style if colours are off. Use it as `{style}text{style:#}`.
    pub fn of(self, style: Style) -> Style {
        if self.0 { style } else { PLAIN }
    }
}
