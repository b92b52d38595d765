# An autoscaling GPU cluster on AWS. From a clone, with boto3 and AWS credentials:
#     ray up cluster.yaml
#     ray exec cluster.yaml 'earful bulk s3://BUCKET/audio s3://BUCKET/transcripts --gpus 1:8'
#     ray down cluster.yaml
cluster_name: earful

# These two bound the bill. The head runs until `ray down`.
max_workers: 8
idle_timeout_minutes: 5
upscaling_speed: 4.0

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # A stopped machine's disk still costs money.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It plans and writes; audio is decoded beside the GPUs.
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge  # one L4
      BlockDeviceMappings: *disk
      # Ray gives only the head access to S3. Workers read the audio, so they need a profile that may.
      IamInstanceProfile: {Name: earful-worker}

file_mounts:
  ~/earful: .
rsync_exclude: ["**/.git", "**/.git/**", "**/.venv", "**/.venv/**"]
rsync_filter: [.gitignore]

# With no ImageId, Ray picks AWS's Deep Learning image. Its driver must suit the torch that pip installs.
setup_commands:
  - python3 -m pip install --user uv
  - python3 -m uv venv --allow-existing --python 3.12 ~/earful-env
  - python3 -m uv pip install --python ~/earful-env ~/earful boto3
  - grep -q earful-env ~/.bashrc || echo 'export PATH="$HOME/earful-env/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
