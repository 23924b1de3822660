//! Reads a password. It is never taken from an argument, which other users and the shell's history would see.

use std::io::{self, BufRead, BufReader, IsTerminal};

use crate::text;

/// From a prompt, or else from the first line of standard input.
pub fn read() -> io::Result<String> {
    let password = if io::stdin().is_terminal() {
        prompt_twice()
    } else {
        first_line()
    }?;
    if password.is_empty() {
        return Err(io::Error::other("the password is empty"));
    }
    Ok(password)
}

fn prompt_twice() -> io::Result<String> {
    let password = rpassword::prompt_password("Password: ")?;
    if rpassword::prompt_password("Once more: ")? != password {
        return Err(io::Error::other("the two differ"));
    }
    Ok(password)
}

fn first_line() -> io::Result<String> {
    let line = BufReader::new(text::decoded(io::stdin())).lines().next();
    line.unwrap_or(Ok(String::new()))
}
