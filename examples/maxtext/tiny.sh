#!/bin/bash
# Three steps of MaxText's own trainer, on a tiny model and synthetic data.
exec python -m maxtext.trainers.pre_train.train \
    run_name=tiny base_output_directory=/tmp/maxtext hardware=cpu skip_jax_distributed_system=true \
    dataset_type=synthetic steps=3 enable_checkpointing=false enable_goodput_recording=false monitor_goodput=false \
    attention=dot_product per_device_batch_size=2 max_target_length=32 vocab_size=256 \
    base_emb_dim=32 base_mlp_dim=64 base_num_decoder_layers=2 base_num_query_heads=2 base_num_kv_heads=2 head_dim=16
