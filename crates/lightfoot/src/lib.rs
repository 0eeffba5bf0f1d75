//! lightfoot
