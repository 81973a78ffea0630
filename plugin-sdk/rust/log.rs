//! Lines for feedweir's log. In a native test they go to standard error.

macro_rules! levels {
    ($($(#[$doc:meta])* $name:ident => $level:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(message: &str) {
            #[cfg(target_family = "wasm")]
            crate::glue::log::log(crate::glue::log::Level::$level, message);
            #[cfg(not(target_family = "wasm"))]
            eprintln!("{}: {message}", stringify!($name));
        }
    )*};
}

levels! {
    /// Detail, shown only when the admin asks for it.
    debug => Debug,
    /// Something worth knowing.
    info => Info,
    /// Something that may need attention.
    warn => Warn,
    /// Something that went wrong.
    error => Error,
}
