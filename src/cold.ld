/* Gives TLS, regular expressions, the TOML and YAML parsers and backtraces a segment of their own. The kernel maps
   a file's pages in large runs around each fault, so otherwise they are resident in a gateway that never uses them. */
SECTIONS
{
    .cold ALIGN(0x1000) :
    {
        *libring-*.rlib:*(.text .text.* .rodata .rodata.*)
        *libunwind.a:*(.text .text.*)
        *(.text.*6rustls* .text.*rustls..* .text.*4ring* .text.*6webpki* .text.*regex_lite*)
        *(.text.*4toml* .text.*toml_* .text.*toml..* .text.*yaml_rust2*)
        *(.text.*backtrace_rs* .text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide*)
    }
}
INSERT AFTER .bss;
