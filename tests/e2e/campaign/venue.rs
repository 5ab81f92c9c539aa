//! The four platforms behind one type, each with its account in the config.

use std::sync::Arc;
use std::time::Duration;

use crate::fakes::Server;
use crate::fakes::platform::{Place, Platform, Said, Shown, Trouble};
use crate::world::World;

pub const OWNERS: [u32; 2] = [1, 2];
pub const MEMBER: u32 = 3;
pub const GROUP: u32 = 1;

/// Gives the platform an account of its kind's name. Telegram's is there already.
pub fn open<P: Platform>(world: &World, platform: Arc<P>) -> Arc<dyn Venue> {
    let (config, table) = (world.read("config.toml"), format!("[channels.{}]", P::KIND));
    if !config.contains(&table) {
        world.write("config.toml", &format!("{config}\n{table}\n{}\npacing = false\n", platform.config()));
    }
    let set = |key: &str, value: String| world.set(&format!("channels.{}.{key}", P::KIND), &value);
    set("owners", format!("{:?}", OWNERS.map(P::person_id)));
    set("allow_from", format!("{:?}", [P::person_id(MEMBER)]));
    set("groups", format!("{:?}", [P::group_id(GROUP)]));
    // A burst waits, so most accounts do without.
    set("join_bursts", (!P::NEVER_REPEATS).to_string());
    platform
}

/// Declares [`Venue`] with these methods of [`Platform`], which itself cannot be `dyn`.
macro_rules! venue {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {
        pub trait Venue {
            fn kind(&self) -> &'static str;
            fn may_repeat(&self) -> bool;
            $(fn $name(&self, $($argument: $type),*) $(-> $output)?;)*
        }

        impl<P: Platform> Venue for P {
            fn kind(&self) -> &'static str {
                P::KIND
            }

            fn may_repeat(&self) -> bool {
                !P::NEVER_REPEATS
            }

            $(fn $name(&self, $($argument: $type),*) $(-> $output)? {
                Platform::$name(self, $($argument),*)
            })*
        }
    };
}

venue! {
    fn server() -> &Server;
    fn say(place: Place, said: &Said) -> String;
    fn say_without_event(place: Place, said: &Said) -> String;
    fn press(place: Place, person: u32, message: &Shown, label: &str);
    fn shown(place: Place) -> Vec<Shown>;
    fn redeliver(id: &str);
    fn let_hours_pass();
    fn advance_clock(by: Duration);
    fn spoil_next_send(trouble: Trouble);
    fn breaches() -> Vec<String>;
}
