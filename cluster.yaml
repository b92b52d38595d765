# An autoscaling GPU cluster on AWS. Set ImageId and make the two instance profiles. Then, in a clone, with boto3:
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
      # Ray's default image is too old for torch. This prints a current one for your region:
      #     aws ssm get-parameter --query Parameter.Value --name \
      #       /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      ImageId: &image ami-SET-THIS
      # It may run EC2 instances, pass them the workers' role (iam:PassRole), and read and write your bucket.
      IamInstanceProfile: {Name: earful-head}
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
      ImageId: *image
      # It may read your bucket.
      IamInstanceProfile: {Name: earful-worker}

file_mounts:
  ~/earful: .
rsync_exclude: ["**/.git", "**/.git/**", "**/.venv", "**/.venv/**"]
rsync_filter: [.gitignore]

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
