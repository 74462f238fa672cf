/* The compiler keeps one copy of functions that are alike, under any one of their names. These kinds are so often
   alike that they stay with the main code, whatever crate their name mentions. */
SECTIONS
{
    .text.common :
    {
        *(.text.*5alloc7raw_vec* .text.*alloc..raw_vec* .text.*drop_in_place* .text.*drop_glue*)
        /* It is all that the sorting of a short list runs. */
        *(.text.*insertion_sort* .text.*insert_tail*)
    }
}
INSERT AFTER .text;

/* Gives code that many gateways never run segments of its own, each for features that are used together. The
   kernel maps a file's pages in large runs around each fault, but never past the end of a segment. The gap between two
   addresses is what starts a new one. */
SECTIONS
{
    .cold.tls ALIGN(0x1000) :
    {
        *libring-*.rlib:*(.text .text.* .rodata .rodata.*)
        *(.text.*6rustls* .text.*rustls..* .text.*4ring* .text.*6webpki*)
        *(.text.*7reactor3tls7records* .text.*7reactor3tls13client_config* .text.*9untrusted*)
    }
    .cold.remotes ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*8tidegate5fetch* .text.*8tidegate4back6remote* .text.*fluent_uri* .text.*parse_http_date*)
        *(.text.*8tidegate7reactor9upstreams* .text.*8tidegate7reactor4dial* .text.*8tidegate7reactor7remotes*)
        *(.text.*8tidegate6config6remote3url* .text.*12RemoteConfig* .text.*8tidegate5codec3sse*)
    }
    .cold.servers_file ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*8tidegate6config6syntax* .text.*jsonc_parser* .text.*8tidegate6config4file*)
        *(.text.*8tidegate6config9variables* .text.*8tidegate6config7callers* .text.*8tidegate6config5entry*)
        *(.text.*6router7merging* .text.*6router9surveying* .text.*6router10compacting* .text.*5links6survey*)
        *(.text.*8tidegate3mcp6merged*)
    }
    .cold.sorting ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*5slice4sort*)
    }
    .cold.oauth ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*8tidegate5oauth* .text.*tidegate..oauth* .text.*8tidegate5front5oauth* .text.*form_urlencoded*)
        *(.text.*8tidegate7reactor6logins* .text.*8tidegate6config5oauth*)
    }
    .cold.confinement ALIGN(0x1000) + 0x2000 :
    {
        *(.text.*8tidegate3sys8landlock* .text.*8tidegate3sys7seccomp* .text.*8tidegate3sys7folders*)
        *(.text.*8tidegate3sys6census* .text.*8tidegate3sys7cgroups* .text.*8tidegate3sys5users*)
        *(.text.*8tidegate6config7sandbox* .text.*8tidegate7reactor8launcher8Entrance*)
    }
    .cold.rest ALIGN(0x1000) + 0x2000 :
    {
        *libunwind.a:*(.text .text.*)
        *(.text.*8tidegate7observe* .text.*6router6status* .text.*5front7command* .text.*8tidegate4demo*)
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
