//! Checks of the settings that include the names in `FERRULE_TRANSPORTS`, which only we know.

use ferrule_base::settings::engine::TRANSPORTS;
use ferrule_base::settings::{self, Described, InvalidSetting, Value};

use crate::TransportId;

/// Refuses the first setting that is not valid.
pub fn check_settings() -> Result<(), InvalidSetting> {
    settings::check()?;
    TRANSPORTS.check_as::<Vec<TransportId>>()
}

/// Replaces a setting's value, unless `text` is not valid.
pub fn change_setting(setting: &dyn Described, text: &str) -> Result<(), String> {
    if setting.name() == TRANSPORTS.name() {
        Vec::<TransportId>::parse(text)?;
    }
    setting.set(text)
}
