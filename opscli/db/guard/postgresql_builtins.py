"""What PostgreSQL and its extensions bring in compiled code, which cannot be looked into.

Compiled functions are labelled by their authors. Those that are not VOLATILE pass, with the
exceptions here; a VOLATILE one passes only if it is listed.
"""

from opscli.db.lexer import keywords

HARMLESS_VOLATILE = keywords("""
    array_sample array_shuffle bernoulli clock_timestamp current_query currval gen_random_uuid
    lastval lo_get random random_normal system timeofday timezone txid_status uuidv4 uuidv7
    pg_available_wal_summaries pg_blocking_pids pg_collation_actual_version pg_control_checkpoint
    pg_control_init pg_control_recovery pg_control_system pg_current_logfile
    pg_current_wal_flush_lsn pg_current_wal_insert_lsn pg_current_wal_lsn
    pg_database_collation_actual_version pg_database_size pg_get_backend_memory_contexts
    pg_get_multixact_members pg_get_sequence_data pg_get_shmem_allocations pg_get_wait_events
    pg_get_wal_replay_pause_state pg_get_wal_resource_managers pg_get_wal_summarizer_state
    pg_indexes_size pg_is_in_backup pg_is_in_recovery pg_is_wal_replay_paused pg_jit_available
    pg_last_committed_xact pg_last_wal_receive_lsn pg_last_wal_replay_lsn
    pg_last_xact_replay_timestamp pg_lock_status pg_ls_archive_statusdir pg_ls_logdir pg_ls_tmpdir
    pg_ls_waldir pg_notification_queue_usage pg_partition_ancestors pg_partition_tree
    pg_prepared_xact pg_relation_size pg_replication_origin_progress
    pg_replication_origin_session_is_setup pg_safe_snapshot_blocking_pids pg_sequence_last_value
    pg_show_replication_origin_status pg_sleep pg_sleep_for pg_sleep_until pg_stat_have_stats
    pg_table_size pg_tablespace_size pg_total_relation_size pg_xact_commit_timestamp
    pg_xact_commit_timestamp_origin pg_xact_status
    amvalidate pg_ls_logicalmapdir pg_ls_logicalsnapdir pg_ls_replslotdir pg_ident_file_mappings
    pg_replication_origin_session_progress pg_stat_clear_snapshot
    pg_get_aios pg_get_loaded_modules pg_get_shmem_allocations_numa pg_ls_summariesdir
    pg_wal_summary_contents

    gen_random_bytes gen_salt normal_rand pgp_pub_encrypt pgp_pub_encrypt_bytea pgp_sym_encrypt
    pgp_sym_encrypt_bytea uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 uuid_generate_v7
    pg_buffercache_pages pg_buffercache_summary pg_buffercache_usage_counts pg_check_frozen
    pg_check_visible pg_freespace pg_relpages pg_stat_statements pg_stat_statements_info
    pg_visibility pg_visibility_map pg_visibility_map_summary pgrowlocks pgstatginindex
    pgstathashindex pgstatindex pgstattuple pgstattuple_approx bt_index_check bt_metap
    bt_page_stats verify_heapam ssl_cipher ssl_client_cert_present ssl_client_dn
    ssl_client_dn_field ssl_client_serial ssl_extension_info ssl_is_used ssl_issuer_dn
    ssl_issuer_field ssl_version system_rows system_time
    bt_multi_page_stats fips_mode gin_index_check pg_buffercache_numa_pages pg_get_wal_record_info
    pg_get_wal_records_info pg_get_wal_stats postgres_fdw_get_connections
    st_clusterkmeans st_generatepoints time_bucket_gapfill locf interpolate
    pg_stat_kcache pg_wait_sampling_get_current pg_wait_sampling_get_history
    pg_wait_sampling_get_profile
""")

# These run the SQL in their first argument, or for crosstab, their first two.
RUNS_SQL = keywords("""
    query_to_xml query_to_xmlschema query_to_xml_and_xmlschema ts_stat
    crosstab crosstab2 crosstab3 crosstab4
""")
# These check a value against the type that their second argument names.
TAKES_A_TYPE = keywords("pg_input_is_valid pg_input_error_info")

POSTGIS = keywords("postgis postgis_raster postgis_sfcgal postgis_topology")
POSTGIS_PREFIXES = ("st_", "_st_", "postgis_", "_postgis_", "cg_", "geometry", "geography")
# The topology extension's overloads of these are VOLATILE, and only read.
TOPOLOGY_READERS = keywords("geometry st_simplify st_srid")

ACTING = {
    **dict.fromkeys(["txid_current", "pg_current_xact_id"], "uses up a transaction id"),
    **dict.fromkeys(
        keywords("""
            table_to_xml table_to_xml_and_xmlschema schema_to_xml schema_to_xml_and_xmlschema
            database_to_xml database_to_xml_and_xmlschema connectby xpath_table
            st_findextent st_retile st_valuecount _st_valuecount st_valuepercent
        """),
        "reads tables that the statement does not show",
    ),
    **dict.fromkeys(
        keywords("pg_read_file pg_read_binary_file pg_ls_dir pg_stat_file xslt_process"),
        "reads the server's files",
    ),
    **dict.fromkeys(
        keywords("""
            array_in record_in domain_in range_in multirange_in anyrange_in anymultirange_in
            anycompatiblerange_in anycompatiblemultirange_in fmgr_sql_validator
            satisfies_hash_partition
            st_mapalgebra _st_mapalgebra st_mapalgebraexpr st_mapalgebrafct st_mapalgebrafctngb
        """),
        "runs code that the statement does not show",
    ),
    "st_fromflatgeobuftotable": "creates a table",
    **dict.fromkeys(["pg_terminate_backend", "pg_cancel_backend"], "ends another session's work"),
    "set_config": "changes a setting",
    "setval": "sets a sequence",
}
ACTING_LIBRARIES = keywords("dblink adminpack pg_surgery")

SECRET_FUNCTIONS = keywords("pg_hba_file_rules pg_show_all_file_settings")
