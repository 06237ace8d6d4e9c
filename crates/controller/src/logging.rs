//! The raft crate logs through slog; this passes its lines on.

pub fn raft_logger() -> slog::Logger {
    slog::Logger::root(ToTracing, slog::o!())
}

struct ToTracing;

impl slog::Drain for ToTracing {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &slog::Record, _: &slog::OwnedKVList) -> Result<(), slog::Never> {
        match record.level() {
            slog::Level::Critical | slog::Level::Error => tracing::error!("raft: {}", record.msg()),
            slog::Level::Warning | slog::Level::Info => tracing::debug!("raft: {}", record.msg()),
            slog::Level::Debug | slog::Level::Trace => {}
        }
        Ok(())
    }
}
