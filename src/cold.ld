/* The compiler keeps one copy of functions that are alike, under any one of their names. These kinds are so often
   alike that they stay with the main code, whatever crate their name mentions. */
SECTIONS
{
    .text.common : { *(.text.*5alloc7raw_vec* .text.*alloc..raw_vec* .text.*drop_in_place* .text.*drop_glue*) }
}
INSERT AFTER .text;

/* Gives code that many gateways never run segments of its own: one for TLS, one for OAuth, one for confinement and the
   entries of a servers file, and one for regular expressions, the TOML and YAML parsers and backtraces. The kernel maps
   a file's pages in large runs around each fault, but never past the end of a segment. The gap between two addresses
   is what starts a new one. */
SECTIONS
{
    .cold.tls ALIGN(0x1000) :
    {
        *libring-*.rlib:*(.text .text.* .rodata .rodata.*)
        *(.text.*6rustls* .text.*rustls..* .text.*4ring* .text.*6webpki*)
    }
    .cold.oauth ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*8tidegate5oauth* .text.*tidegate..oauth* .text.*8tidegate5front5oauth* .text.*form_urlencoded*)
    }
    .cold.confinement ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*8tidegate3sys8landlock* .text.*8tidegate3sys7seccomp* .text.*8tidegate3sys7folders*)
        *(.text.*8tidegate3sys6census* .text.*8tidegate3sys7cgroups* .text.*8tidegate3sys5users*)
        *(.text.*8tidegate6config7sandbox* .text.*8tidegate6config5entry* .text.*8tidegate7reactor8launcher8Entrance*)
    }
    .cold.rest ALIGN(0x1000) + 0x2000 :
    {
        *libunwind.a:*(.text .text.*)
        *(.text.*8tidegate7observe* .text.*6router6status* .text.*5front7command*)
        *(.text.*regex_lite* .text.*4toml* .text.*toml_* .text.*toml..* .text.*yaml_rust2*)
        /* A name that only ends in one of these is common code, such as Vec's, that this crate was the first to use. */
        *(.text.*backtrace_rs* .text.*gimli[0-9]* .text.*addr2line[0-9]* .text.*rustc_demangle[0-9]*)
        *(.text.*miniz_oxide[0-9]* .text.*miniz_oxide..*)
    }
    /* A panic aborts and the binary has no symbols, so nothing can use the tables for unwinding. */
    /DISCARD/ :
    {
        *(EXCLUDE_FILE(*crtbegin*.o *crtend*.o) .eh_frame)
        *(.gcc_except_table .gcc_except_table.*)
    }
}
INSERT AFTER .bss;
