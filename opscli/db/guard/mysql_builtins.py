"""What MySQL and MariaDB bring with them. A function that is listed nowhere here is refused."""

from opscli.db.lexer import keywords

# Words that every supported server reserves, and that can come before a parenthesis.
RESERVED = keywords("""
    all and as between binary by case char character check dec decimal default distinct distinctrow
    div double else elseif exists float for from having high_priority if in index int integer
    bigint smallint tinyint mediumint interval join key like limit match mod not numeric on or
    partition real regexp return rlike select sql_big_result sql_calc_found_rows sql_small_result
    straight_join then union using values varbinary varchar when where while xor leading trailing
    both to group into update explain describe desc analyze
""")
# With the harmless functions that they all have. No stored function can take the place of one,
# so the catalog need not be asked.
CERTAIN = RESERVED | keywords("""
    abs acos adddate addtime aes_decrypt aes_encrypt ascii asin atan atan2 avg benchmark bin
    bit_and bit_count bit_length bit_or bit_xor cast ceil ceiling char_length character_length
    charset coalesce coercibility collation compress concat concat_ws connection_id conv convert
    convert_tz cos cot count crc32 curdate current_date current_time current_timestamp current_user
    curtime database date date_add date_format date_sub datediff day dayname dayofmonth dayofweek
    dayofyear degrees elt exp export_set extract extractvalue field find_in_set floor format
    found_rows from_base64 from_days from_unixtime get_format greatest group_concat hex hour ifnull
    inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr is_free_lock is_ipv4 is_ipv4_compat
    is_ipv4_mapped is_ipv6 is_used_lock isnull json_array json_array_append json_array_insert
    json_contains json_contains_path json_depth json_extract json_insert json_keys json_length
    json_merge_patch json_merge_preserve json_object json_quote json_remove json_replace
    json_search json_set json_type json_unquote json_valid last_day lcase least left length ln
    localtime localtimestamp locate log log10 log2 lower lpad ltrim make_set makedate maketime max
    microsecond mid min minute month monthname name_const now nullif oct octet_length ord
    period_add period_diff pi position pow power quarter quote radians rand repeat replace reverse
    right round row row_count rpad rtrim schema sec_to_time second session_user sha2 sign sin sleep
    soundex space sqrt std stddev stddev_pop stddev_samp str_to_date strcmp subdate substr
    substring substring_index subtime sum sysdate system_user tan time time_format time_to_sec
    timediff timestamp timestampadd timestampdiff to_base64 to_days to_seconds trim truncate ucase
    uncompress uncompressed_length unhex unix_timestamp updatexml upper user utc_date utc_time
    utc_timestamp uuid var_pop var_samp variance version week weekday weekofyear weight_string year
    yearweek
""")

# Harmless, but only some servers have them, so a stored function of that name is looked for.
USUAL = keywords("""
    against analyse any columns cube datetime escape except intersect lateral nchar nvarchar of
    offset over rollup sets some sounds until value bit text blob enum set system bernoulli zone
    sql_buffer_result sql_cache sql_no_cache do qualify returning tree traditional json
    precision varying fixed number varchar2 raw varcharacter int1 int2 int3 int4 int8 middleint
    float4 float8 rows range groups at before portion
    asymmetric_decrypt asymmetric_encrypt asymmetric_sign asymmetric_verify create_digest
    concat_operator_oracle des_decrypt des_encrypt
    add_months any_value bin_to_uuid binlog_gtid_pos chr column_add column_check column_create
    column_delete column_exists column_get column_json column_list crc32c cume_dist current_role
    decode decode_histogram decode_oracle dense_rank encode etag first_value format_bytes
    format_pico_time from_vector grouping gtid_subset gtid_subtract icu_version is_uuid
    json_array_intersect json_arrayagg json_compact json_detailed json_equals json_exists
    json_key_value json_loose json_merge json_normalize json_object_filter_keys
    json_object_to_array json_objectagg json_overlaps json_pretty json_query json_schema_valid
    json_schema_validation_report json_storage_free json_storage_size json_table json_value kdf
    last_insert_id password old_password encrypt
    lag last_value lastval lead lengthb lpad_oracle ltrim_oracle md5 median natural_sort_key
    nth_value ntile nvl nvl2 percent_rank percentile_cont percentile_disc ps_current_thread_id
    ps_thread_id random_bytes rank regexp_instr regexp_like regexp_replace regexp_substr
    replace_oracle roles_graphml row_number rownum rpad_oracle rtrim_oracle sformat sha sha1
    statement_digest statement_digest_text string_to_vector substr_oracle sys_guid to_char to_date
    to_number to_vector trim_oracle trunc uuid_short uuid_to_bin uuid_v4 uuid_v7 vector vector_dim
    validate_password_strength vector_to_string wsrep_last_seen_gtid wsrep_last_written_gtid
    area asbinary astext aswkb aswkt boundary buffer centroid contains convexhull crosses dimension
    disjoint distance endpoint envelope equals exteriorring geomcollection geometrycollection
    geometryfromtext geometryn geometrytype geomfromtext geomfromwkb glength intersects isclosed
    isempty issimple linefromtext linestring multilinestring multipoint multipolygon numgeometries
    numpoints overlaps point pointfromtext pointn polyfromtext polygon polygonfromtext srid
    startpoint touches within x y
""")
USUAL_PREFIXES = ("st_", "mbr", "vec_")

ACTING = {
    "load_file": "reads a file on the server",
    "get_lock": "takes a lock that outlives the transaction",
    "release_lock": "releases a lock",
    "release_all_locks": "releases locks",
    "setval": "sets a sequence",
    **dict.fromkeys(
        keywords("""
            master_pos_wait source_pos_wait master_gtid_wait wait_for_executed_gtid_set
            wsrep_sync_wait_upto_gtid
        """),
        "waits on replication",
    ),
}
# The loadable functions that come with the servers, or are often added.
ACTING_PREFIXES = tuple(
    keywords("""
        group_replication_ asynchronous_connection_ keyring_ audit_ version_tokens_ service_
        spider_ innodb_redo_log_ mysql_firewall_ sys_exec sys_eval
    """)
)

SERVER_SCHEMAS = keywords("mysql performance_schema sys information_schema")
# These engines fetch their rows from files, programs or other servers.
FOREIGN_ENGINES = keywords("federated federatedx connect spider sphinx")
