//! c2c_browser
